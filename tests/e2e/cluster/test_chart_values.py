"""What the chart makes of its values."""

import ipaddress
import json
import re

import pytest
import yaml

from harness.chart import CHART
from harness.tools import ROOT

PIN = "@sha256:" + "0" * 64
JOINING = {"server": f"10.1.2.3:7420{PIN}", "joinToken": "the-join-token"}
OWN = {"enabled": True}
BUCKET = {"storage": {"s3": {"bucket": "builds"}}}


def render(release, **values):
    """The objects, by kind and name."""
    objects = filter(None, yaml.safe_load_all(release.helm("template", **values).text))
    return {(found["kind"], found["metadata"]["name"]): found for found in objects}


def test_faults_are_named_with_their_cure(release):
    def refusal(**values):
        return release.helm("template", status=1, **values).error

    bare = refusal(image={"registry": ""})
    assert re.findall(r"^- ([\w.]+)", bare, re.M) == [
        "image.registry",
        "controller.server",
        "controller.joinToken",
    ]
    misspelt = refusal(controler={}, server={"failover": {"servers": 10}, "volume": {"size": 5}})
    for words in ("'controler' not allowed", "/server/failover/servers", "/server/volume/size"):
        assert words in misspelt
    for more, words in [
        ({"server": "https://ci.example.org"}, "write HOST:PORT"),
        ({"server": "ci.example.org"}, "write HOST:PORT"),
        ({"server": "a:7420@sha256:12ab"}, "write HOST:PORT"),
        ({"server": "127.0.0.1:7420"}, "each Pod's own"),
        ({"server": "ci.example.org:443"}, "networkPolicy.server: say where ci.example.org is"),
        ({"joinTokenSecret": "other"}, "only one of"),
        ({"name": "GPU_Cluster"}, "controller.name: use"),
        ({"authority": "ca.pem"}, "--set-file"),
        ({"settings": {"server": "a:1"}}, "set controller.server instead"),
    ]:
        error = refusal(controller=JOINING | more)
        assert words in error
        assert JOINING["joinToken"] not in error
    server = {"failover": OWN, "ingress": OWN, "tls": {"secret": "mine"}}
    error = refusal(server=OWN | server, serviceMonitor=OWN)
    for key in ("storage.s3", "ingress.host", "controller.authority", "tokenSecret", "tlsConfig"):
        assert key in error


def test_a_map_whose_lines_are_all_commented_out_is_empty(release):
    empty = {"settings": None, "podAnnotations": None}
    objects = render(release, controller=empty | {"podTemplate": None}, server=OWN | empty)
    assert "agent_image" in objects["ConfigMap", "ci-controller"]["data"]["controller.yml"]


def test_kubernetes_takes_every_option_and_no_secret_is_in_plain_objects(release, kubernetes):
    where = {"nodeSelector": {"a": "b"}, "tolerations": [{"operator": "Exists"}]}
    template = {"spec": {"containers": [{"name": "agent", "env": [{"name": "A", "value": "b"}]}]}}
    authority = kubernetes.ca_file.read_text()
    values = {
        "image": {"pullSecrets": ["pull"]},
        "controller": where
        | {"server": "ci.example.org:7420, [2001:db8::1]:443", "joinToken": "hidden-1"}
        | {"jobNamespace": "default", "podTemplate": template, "authority": authority},
        "networkPolicy": {"close": ["203.0.113.0/24", "2001:db8:5::/48"]},
        "server": OWN
        | where
        | {"settings": BUCKET | {"registries": [{"prefix": "r", "password": "hidden-2"}]}}
        | {"failover": OWN | {"servers": 3}, "volume": {"claim": "mine"}, "secrets": ["s3"]}
        | {"ingress": OWN | {"host": "ci.example.org", "tlsSecret": "public", "className": "n"}}
        | {"service": {"type": "LoadBalancer", "loadBalancerSourceRanges": ["192.0.2.0/24"]}}
        | {"tls": {"names": ["ci.example.org", "2001:db8::1"]}},
    }
    objects = render(release, serviceMonitor=OWN | {"tokenSecret": "read"}, **values)
    monitor = objects.pop(("ServiceMonitor", "ci-server"))["spec"]
    del objects["ServiceMonitor", "ci-controller"]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects.values())})
    check = ["create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-"]
    kubernetes.kubectl(*check, stdin=listed.encode())
    assert "hidden-" not in listed

    scraped = [
        found
        for (kind, _), found in objects.items()
        if kind == "Service"
        and monitor["selector"]["matchLabels"].items() <= found["metadata"]["labels"].items()
    ]
    assert [found["metadata"]["name"] for found in scraped] == ["ci-server"]
    assert scraped[0]["metadata"]["labels"][monitor["jobLabel"]] == "buildml"
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in scraped[0]["spec"]["ports"]]
    claims = {name for kind, name in objects if kind == "PersistentVolumeClaim"}
    assert claims == {"ci-server2", "ci-server3"}
    pods = yaml.safe_load(objects["ConfigMap", "ci-controller"]["data"]["pod-template.yml"])["spec"]
    (agent,) = pods["containers"]
    assert [variable["name"] for variable in agent["env"]] == ["A", "SSL_CERT_FILE"]
    assert pods["imagePullSecrets"] == [{"name": "pull"}]


def test_an_installed_server_is_kept_from_the_controller_and_from_an_empty_standby(
    release, kubernetes
):
    kubernetes.create("Namespace", f"{release.namespace}-jobs")
    release.install(server=OWN)
    account = f"system:serviceaccount:{release.namespace}:ci-controller"

    def may(verb, resource, namespace):
        asked = {"verb": verb, "resource": resource, "namespace": namespace}
        review = {"spec": {"user": account, "resourceAttributes": asked}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return kubernetes.request("POST", path, review)["status"]["allowed"]

    assert may("create", "pods", release.job_namespace)
    assert may("watch", "nodes", "")
    assert not may("create", "pods", release.namespace)
    assert not may("patch", "nodes", "")
    for verb in ("get", "list", "update"):
        assert not may(verb, "secrets", release.job_namespace)

    both_at_once = release.helm("upgrade", status=1, server={"failover": OWN, "settings": BUCKET})
    assert "storage.s3 first" in both_at_once.error
    # It would otherwise take a volume that another test adds.
    kubernetes.delete("PersistentVolumeClaim", "ci-server1", release.namespace)


def test_no_upgrade_or_uninstall_drops_a_safeguard_unasked(release, kubernetes):
    def filtered():
        policy = kubernetes.get("NetworkPolicy", "ci-filtered-jobs", release.job_namespace)
        return policy["spec"]["podSelector"]["matchLabels"].get("app.kubernetes.io/component")

    def restarts():
        found = kubernetes.items("StatefulSet", release.namespace)
        return [one["spec"]["updateStrategy"]["type"] for one in found]

    # No volume has this class, so the claims take none that another test adds.
    server = OWN | {"failover": OWN, "settings": BUCKET, "volume": {"storageClass": "none"}}
    assert "STILL HAVE" not in release.install(server=server)
    assert restarts() == ["OnDelete", "OnDelete"]
    off = release.helm("upgrade", status=1, server={"failover": {"enabled": False}})
    assert "server.failover.servers=1" in off.error
    assert "STILL HAVE" in release.helm("upgrade", networkPolicy={"enabled": False}).text
    assert filtered() is None
    kubernetes.helm("rollback", "ci", "1", "--namespace", release.namespace)
    release.helm("upgrade", "--reuse-values", server={"failover": {"servers": 1}})
    assert restarts() == ["RollingUpdate"]

    release.uninstall()
    assert filtered() == "job"
    kubernetes.delete("Secret", "ci-server-keys", release.namespace)
    assert "the claim ci-server1 is there" in release.helm("install", status=1).error


def reaches(policy, address, port):
    """Whether the egress rules let TCP go to an address that is no Pod's."""
    address = ipaddress.ip_address(address)

    def covers(block):
        ranges = [ipaddress.ip_network(text) for text in [block["cidr"], *block.get("except", [])]]
        return address in ranges[0] and not any(address in other for other in ranges[1:])

    return any(
        ("ports" not in rule or port in [one["port"] for one in rule["ports"]])
        and ("to" not in rule or any(covers(p["ipBlock"]) for p in rule["to"] if "ipBlock" in p))
        for rule in policy["spec"]["egress"]
    )


@pytest.mark.parametrize("host", ["10.1.2.3", "ci.internal"])
def test_the_network_policy_closes_what_a_hosts_filter_does(release, host):
    proxy = {"to": [{"ipBlock": {"cidr": "10.9.9.9/32"}}], "ports": [{"port": 3128}]}
    objects = render(
        release,
        controller=JOINING | {"server": f"{host}:7420{PIN}"},
        networkPolicy={"close": ["203.0.113.0/24"], "allow": [proxy]},
    )
    assert objects["NetworkPolicy", "ci-jobs"]["spec"].keys() == {"podSelector", "policyTypes"}
    policy = objects["NetworkPolicy", "ci-filtered-jobs"]
    rules = (ROOT / "agent/engine/containers/network_rules.cc").read_text()
    always = rules.partition("kAlwaysRefused[] =")[2].partition("};")[0]
    refused = [ipaddress.ip_network(text) for text in re.findall(r'daddr ([^"]+)"', always)]
    assert len(refused) > 10
    for address in [end for network in refused for end in (network[0], network[-1])]:
        assert [port for port in (80, 443, 7420) if reaches(policy, address, port)] == [], address
    for address in ("10.0.0.1", "172.31.0.1", "192.168.0.1", "fd12::1", "203.0.113.7", "10.1.2.3"):
        assert not any(reaches(policy, address, port) for port in (443, 6443, 10250)), address
    for open_to in [("10.1.2.3", 7420), ("10.1.2.3", 7421), ("10.0.0.10", 53), ("10.9.9.9", 3128)]:
        assert reaches(policy, *open_to)
    assert reaches(policy, "198.51.100.7", 443)
    assert reaches(policy, "2001:db8::7", 443)


def test_the_chart_and_compose_name_this_versions_images():
    version = re.search(r"project\(buildml VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    compose = yaml.safe_load((ROOT / "deploy/compose/compose.yml").read_text())
    assert compose["services"]["server"]["image"] == f"localhost/buildml-server:{version}"
