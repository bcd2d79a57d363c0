"""The controller against a real API server, with the least role. The tests play the kubelet."""

import base64
import contextlib
import itertools
import json

import pytest

from harness.controller import (
    IMAGE,
    OWNER,
    Controller,
    add_node,
    bind,
    grant_least_role,
    set_containers,
)
from harness.tools import execute, program
from harness.waiting import wait_until

RUNNING = {"running": {}}
IDENTITY = "buildml-identity-pool"


def ended(code, reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason}}


@pytest.fixture
def make_controller(api_server, namespace, fleet, tmp_path):
    grant_least_role(api_server, namespace, "pool")
    add_node(api_server, "n1")
    numbers = itertools.count(1)
    with contextlib.ExitStack() as stack:

        def make(**settings):
            folder = tmp_path / f"controller-{next(numbers)}"
            made = Controller(folder, fleet, api_server, namespace, **settings)
            return stack.enter_context(contextlib.closing(made))

        yield make


@pytest.fixture
def submit(ctl, project):
    """Starts a run of one job, "build"."""
    numbers = itertools.count(1)

    def start(retry="{}", image=IMAGE):
        job = f"{{image: '{image}', run: 'echo {next(numbers)}', retry: {retry}}}"
        return ctl.start(project.pipeline(f"jobs: {{build: {job}}}"))

    return start


def pod_of(api_server, namespace, ctl, run, number=1):
    """The name of the Pod of the job's attempt, once the Pod and its Secret exist."""

    def probe():
        attempts = ctl.show(run).job("build")["attempts"]
        name = len(attempts) >= number and f"buildml-{attempts[number - 1]['id']}"
        return name and api_server.get("Secret", name, namespace) and name

    return wait_until(probe, f"the Pod of attempt {number}")


def test_a_pod_outlasts_restarts_and_is_gone_with_its_secret_after_its_end(
    api_server, namespace, make_controller, submit, fleet, ctl
):
    controller = make_controller()
    controller.start()
    run = submit("{out_of_memory: 0}")
    name = pod_of(api_server, namespace, ctl, run)
    pod, secret = api_server.get("Pod", name, namespace), api_server.get("Secret", name, namespace)
    credential = base64.b64decode(secret["data"]["token"]).decode()
    assert credential not in json.dumps(pod)
    assert [owner["uid"] for owner in secret["metadata"]["ownerReferences"]] == [
        pod["metadata"]["uid"]
    ]

    # As if it had been killed between its two calls.
    controller.kill()
    api_server.delete("Secret", name, namespace)
    controller.start()
    assert pod_of(api_server, namespace, ctl, run) == name
    assert api_server.get("Secret", name, namespace)["data"] == secret["data"]
    assert "joined as" not in controller.process.error

    # A new account makes the old token worthless, and a new API server has no history to watch.
    bind(api_server, name, namespace, "n1")
    set_containers(api_server, name, namespace, RUNNING, RUNNING, phase="Running")
    api_server.delete("ServiceAccount", "pool", namespace)
    api_server.create("ServiceAccount", "pool", namespace)
    api_server.stop_api()
    fleet.server.kill()
    api_server.start_api()
    fleet.server.start()
    wait_until(lambda: controller.metric('api_calls_total{code="401"}'), "the token to be refused")
    assert controller.get("/healthz")[0] == 200
    set_containers(api_server, name, namespace, ended(4), ended(137, "OOMKilled"), phase="Failed")
    controller.renew_token()

    attempts = ctl.wait(run, status=1).job("build")["attempts"]
    assert [attempt["outcome"]["failure"] for attempt in attempts] == ["out_of_memory"]
    wait_until(lambda: not api_server.items("Pod", namespace), "the Pod to be deleted")
    assert credential not in controller.process.error

    # Uninstalling takes the controller and the owner away at once.
    pod_of(api_server, namespace, ctl, submit())
    controller.kill()
    api_server.delete("ConfigMap", OWNER, namespace)
    api_server.start_controllers("garbage-collector-controller")

    def left():
        objects = api_server.items("Pod", namespace) + api_server.items("Secret", namespace)
        return [one["metadata"]["name"] for one in objects]

    wait_until(lambda: left() == [IDENTITY], "the Pods and their Secrets to be collected")
    api_server.processes["kube-controller-manager"].stop()


def test_a_second_controller_takes_over_and_a_revoked_token_is_replaced(
    api_server, namespace, make_controller, submit, ctl
):
    old, new = make_controller(), make_controller()
    old.start()
    run = submit()
    first = pod_of(api_server, namespace, ctl, run)
    new.start()
    old.wait_for_log("another controller has taken over")
    assert new.get("/readyz") == (200, "ok\n")
    old.stop()

    api_server.delete("Pod", first, namespace)
    assert pod_of(api_server, namespace, ctl, run, 2) != first
    assert "was deleted" in json.dumps(ctl.show(run).job("build")["attempts"][0])
    ctl("cancel", run)
    assert ctl.wait(run, status=None).states == {"build": "cancelled"}
    wait_until(lambda: not api_server.items("Pod", namespace), "the Pod to be deleted")

    before = api_server.get("Secret", IDENTITY, namespace)["data"]
    new.stop()
    wait_until(lambda: ctl.agents()["pool"]["state"] == "offline", "the cluster to be offline")
    ctl("agents", "remove", "pool")
    new.start()
    after = api_server.get("Secret", IDENTITY, namespace)["data"]
    assert after["identity.token"] != before["identity.token"]


def test_the_api_servers_refusals_reach_the_job(
    api_server, namespace, make_controller, submit, ctl
):
    # The server knows of no quota on Secrets, so only Kubernetes can say that it is full.
    controller = make_controller()
    controller.start()
    full = {"hard": {"secrets": "1"}}
    api_server.create("ResourceQuota", "few", namespace, spec=full)
    api_server.patch("ResourceQuota", "few", namespace, status=full | {"used": {"secrets": "1"}})
    run = submit()
    wait_until(
        lambda: "exceeded quota: few" in ctl("why", run, "build").text, "why to name the quota"
    )
    api_server.delete("ResourceQuota", "few", namespace)
    bind(api_server, pod_of(api_server, namespace, ctl, run), namespace, "n1")

    # A policy that refuses every Pod is the operator's to mend.
    level = "pod-security.kubernetes.io/enforce"
    api_server.patch("Namespace", namespace, metadata={"labels": {level: "restricted"}})
    run = submit()
    wait_until(
        lambda: "violates PodSecurity" in ctl("why", run, "build").text, "why to name the policy"
    )
    api_server.patch("Namespace", namespace, metadata={"labels": {level: None}})
    bind(api_server, pod_of(api_server, namespace, ctl, run), namespace, "n1")

    # One that refuses only this job's Pod fails the job.
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    check = "object.spec.containers.all(one, !one.image.contains('banned'))"
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods"]}]},
        "validations": [{"expression": check, "message": "that image is banned"}],
    }
    api_server.create("ValidatingAdmissionPolicy", namespace, spec=policy)
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    binding = {"policyName": namespace, "validationActions": ["Deny"], "matchResources": here}
    api_server.create("ValidatingAdmissionPolicyBinding", namespace, spec=binding)
    banned = IMAGE.replace("base", "banned")
    words = ["run", "trial", "-n", namespace, "--image", banned, "--dry-run=server"]
    wait_until(
        lambda: "is banned" in api_server.kubectl(*words, status=None).error, "the policy to apply"
    )
    assert "that image is banned" in ctl.wait(submit(image=banned), status=1).job("build")["reason"]


def test_a_mistake_in_the_settings_fails_no_job(
    api_server, namespace, make_controller, submit, ctl, tmp_path
):
    template = tmp_path / "template.json"
    template.write_text(
        json.dumps({"spec": {"tolerations": [{"key": "a", "efect": "NoSchedule"}]}})
    )
    misspelled = make_controller(pod_template=str(template))
    misspelled.start()
    run = submit("{agent_lost: 0, host_fault: 0}")
    wait_until(lambda: "efect" in ctl("why", run, "build").text, "why to name the field")
    misspelled.stop()

    controller = make_controller()
    controller.start()
    name = pod_of(api_server, namespace, ctl, run)
    bind(api_server, name, namespace, "n1")
    no_image = {"waiting": {"reason": "ErrImageNeverPull"}}
    set_containers(api_server, name, namespace, no_image, RUNNING)
    ctl.wait_for_job(run, "build", "queued")
    assert "ErrImageNeverPull" in ctl.agents()["pool"]["reason"]
    attempts = ctl.show(run).job("build")["attempts"]
    assert [attempt["outcome"]["failure"] for attempt in attempts] == ["handed_back"]

    controller.stop()
    controller.start()
    assert pod_of(api_server, namespace, ctl, run, 2) != name


def test_a_controller_says_what_it_lacks(api_server, namespace, make_controller, tmp_path):
    api_server.delete("ClusterRoleBinding", f"{namespace}-pool")
    controller = make_controller()
    controller.start(wait=False)
    controller.wait_for_log('cannot list resource "nodes"')
    wait_until(lambda: "cannot read nodes" in controller.get("/readyz")[1], "the probe to say why")
    assert controller.get("/readyz")[0] == 503

    command = [program("buildagent-ml"), "cluster", "--config", controller.folder / "config.yml"]
    command += ["--namespace", namespace]
    unset = {"KUBERNETES_SERVICE_HOST": ""}
    plain = execute([*command, "--server", "127.0.0.1:1"], status=2, env=unset)
    assert "is each Pod's own" in plain.error
    command += ["--server", "tls://127.0.0.1:1"]
    assert "runs in a Pod" in execute(command, status=2, env=unset).error
    assert "no name for Kubernetes" in execute([*command, "--name", "A_b"], status=2).error
