"""The server's view of a cluster's room, against Kubernetes' own scheduler and made-up nodes."""

import contextlib
import json
import signal
import ssl
import urllib.request

import pytest

from harness.controller import IMAGE, Controller, add_node, grant_least_role
from harness.waiting import wait_until

POOL = {
    "name": "builds",
    "selector": {"kubernetes.io/os": "linux"},
    "arch": "x86_64",
    "cpus": 4,
    "memory": "512G",
    "max_nodes": 4,
}


@pytest.fixture
def controller(api_server, namespace, fleet, tmp_path):
    grant_least_role(api_server, namespace, "pool")
    with contextlib.ExitStack() as stack:
        api_server.start_scheduler()
        stack.callback(api_server.processes["kube-scheduler"].stop, signal.SIGKILL)
        settings = {"node_groups": [POOL], "max_pending_pods": 1}
        made = Controller(tmp_path / "controller", fleet, api_server, namespace, **settings)
        stack.callback(made.close)
        made.start()
        yield made


def pipeline(project, **jobs):
    whole = {name: {"image": IMAGE, "run": f"echo {name}"} | job for name, job in jobs.items()}
    return project.pipeline(f"jobs: {json.dumps(whole)}")


def metrics(server):
    """The server's certificate is its own, and only its clients know the pin."""
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    opener = urllib.request.build_opener(*handlers)
    opener.addheaders = [("Authorization", f"Bearer {server.token()}")]
    with opener.open(f"https://{server.http_address}/metrics") as reply:
        return reply.read().decode()


def test_jobs_wait_in_the_queue_for_nodes_and_for_the_quota(
    api_server, namespace, controller, fleet, ctl, project
):
    runs = {}

    def submit(job, cpus):
        runs[job] = ctl.start(pipeline(project, **{job: {"runs_on": {"cpus": cpus}}}))

    def wait_for_why(job, words):
        wait_until(lambda: words in ctl("why", str(runs[job]), job).text, f"{job} to say {words!r}")

    # The cluster grows from zero, by one pending Pod at a time.
    submit("first", 2)
    wait_for_why("first", "its Pod waits for a node: Unschedulable")
    submit("second", 2)
    wait_for_why("second", "the cluster has 1 pending Pod and its max_pending_pods is 1")
    pending = 'buildml_cluster_pods{agent="pool",group="builds",state="pending"} 1'
    assert pending in metrics(fleet.server)
    add_node(api_server, "n1", cpus=4)
    wait_for_why("first", "on pool/n1")
    wait_for_why("second", "its Pod waits for a node")
    add_node(api_server, "n2", cpus=4)
    wait_for_why("second", "on pool/n2")

    # Nodes that another namespace has filled show only by an unschedulable Pod.
    theirs = api_server.make_namespace()
    hog = {"name": "hog", "image": "hog", "resources": {"requests": {"cpu": "4"}}}
    for node in ("n3", "n4"):
        api_server.create("Pod", node, theirs, spec={"nodeName": node, "containers": [hog]})
        add_node(api_server, node, cpus=4)
    wait_until(lambda: "4 nodes of at most 4; 2 Pods" in ctl("agents").text, "the new nodes")
    submit("third", 3)
    wait_for_why("third", "Insufficient cpu")
    submit("fourth", 3)
    wait_for_why("fourth", "other namespaces may have filled them")
    api_server.empty_namespace(theirs)
    wait_for_why("third", "on pool/n")
    wait_for_why("fourth", "on pool/n")
    submit("fifth", 2)
    wait_for_why("fifth", "none of its 4 nodes has room")

    hard = {"requests.cpu": "11"}
    api_server.create("ResourceQuota", "cpus", namespace, spec={"hard": hard})
    status = {"hard": hard, "used": {"requests.cpu": "10400m"}}
    api_server.patch("ResourceQuota", "cpus", namespace, status=status)
    wait_for_why("fifth", 'the ResourceQuota "cpus" limits requests.cpu to 11, with 0.6 left')
    assert len(api_server.items("Pod", namespace)) == 4

    file = pipeline(project, build={"engine": True}, after={"engine": True, "needs": ["build"]})
    planned = ctl.json("plan", file, status=None)["jobs"]
    assert [job["verdict"] for job in planned] == ["error", "error"]
    refused = ctl.run(file, status=1).job("build")
    assert '"engine: true" cannot work in a Pod' in refused["reason"]
    assert refused["reason"] == planned[0]["reason"]
    local = ctl.run(pipeline(project, build={"image": "localhost/base:1"}), status=1).job("build")
    assert 'the local image "localhost/base:1" cannot work in a Pod' in local["reason"]

    for run in reversed(runs.values()):
        ctl("cancel", str(run))
    api_server.empty_namespace(namespace)
    for run in runs.values():
        ctl.wait(run, status=None)
