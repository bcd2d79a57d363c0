"""What a real kubelet does to Pods, and what their attempts make of it."""

import contextlib
import json
import os

import pytest

from harness import engines
from harness.controller import Controller, grant_least_role
from harness.locked_registry import PASSWORD, USER, LockedRegistry
from harness.waiting import wait_until

pytestmark = pytest.mark.skipif(
    not os.environ.get("BUILDML_LONG_TESTS"), reason="in 'tests/run full cluster'"
)

HOLD = "echo started; until test -e /tmp/go; do sleep 0.1; done"


@pytest.fixture
def locked(cluster, tmp_path):
    with contextlib.closing(LockedRegistry(tmp_path / "locked", engines.no_engine())) as registry:
        yield registry


@pytest.fixture
def fleet(make_fleet, locked):
    return make_fleet({"registries": [locked.login()]})


@pytest.fixture
def controller(cluster, namespace, fleet, tmp_path):
    grant_least_role(cluster, namespace, "pool")
    with contextlib.closing(Controller(tmp_path / "controller", fleet, cluster, namespace)) as made:
        made.start()
        yield made


def start(ctl, project, **jobs):
    return ctl.start(project.pipeline(f"jobs: {json.dumps(jobs)}"))


def failures(run, job):
    return [(attempt.get("outcome") or {}).get("failure") for attempt in run.job(job)["attempts"]]


def wait_until_nothing_is_left(cluster, namespace):
    def left():
        kinds = ("Pod", "Secret")
        return [
            one for kind in kinds for one in cluster.items(kind, namespace, "buildml.dev/agent")
        ]

    wait_until(lambda: not left(), "the Pods and their Secrets to go")


def test_the_servers_login_pulls_an_image_and_one_that_cannot_start_fails_its_job(
    cluster, namespace, locked, controller, ctl, project
):
    private = cluster.make_image(f"{locked.address}/private:1", {"/private": b"only there\n"})
    cluster.ctr("images", "push", "--plain-http", "--user", f"{USER}:{PASSWORD}", private)
    cluster.ctr("images", "remove", private)
    run = start(
        ctl,
        project,
        private={"image": private, "run": "cat /private"},
        no_shell={"image": cluster.push("no-shell:1", {"/bin/.wh.sh": b""}), "run": "true"},
        missing={"image": f"127.0.0.1:5000/missing@sha256:{'2' * 64}", "run": "true"},
    )
    ended = ctl.wait(run, status=1)
    assert "only there" in ctl.log(run, "private")
    assert failures(ended, "no_shell") == failures(ended, "missing") == ["setup"]
    assert "needs a /bin/sh" in ended.job("no_shell")["reason"]
    assert "not found" in ended.job("missing")["reason"]
    assert PASSWORD not in controller.process.error
    wait_until_nothing_is_left(cluster, namespace)


def test_a_drain_is_free_a_deletion_is_a_loss_and_a_build_needs_no_controller(
    cluster, namespace, controller, ctl, project
):
    image = cluster.push("plain:1")
    job = {"image": image}
    run = start(
        ctl,
        project,
        drained=job | {"run": f"{HOLD} # drained"},
        deleted=job | {"run": f"{HOLD} # deleted", "retry": {"agent_lost": 0}},
        unwatched=job | {"run": f"{HOLD} # unwatched"},
    )
    pods = {}
    for name in ("drained", "deleted", "unwatched"):
        ctl.wait_for_log(run, name, "started")
        pods[name] = f"buildml-{ctl.show(run).attempt(name)['id']}"
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pods["drained"]},
    }
    cluster.request(
        "POST", f"/api/v1/namespaces/{namespace}/pods/{pods['drained']}/eviction", eviction
    )
    cluster.delete("Pod", pods["deleted"], namespace)
    assert failures(ctl.wait_for_job(run, "deleted", "failed"), "deleted") == ["agent_lost"]
    wait_until(
        lambda: len(failures(ctl.show(run), "drained")) == 2, "the drained job to start again"
    )
    assert failures(ctl.show(run), "drained")[0] == "handed_back"

    controller.kill()
    cluster.kubectl(
        "exec", "-n", namespace, pods["unwatched"], "-c", "job", "--", "touch", "/tmp/go"
    )
    ctl.wait_for_job(run, "unwatched", "succeeded")
    controller.start()
    ctl("cancel", run)
    ctl.wait(run, status=None)
    wait_until_nothing_is_left(cluster, namespace)


def test_a_job_is_held_to_its_disk(cluster, namespace, fleet, ctl, project, tmp_path):
    # This node keeps images on a disk of their own, so its kubelet looks only at the Pod's total.
    agent = {"name": "agent", "resources": {"limits": {"ephemeral-storage": "50Mi"}}}
    template = tmp_path / "template.json"
    template.write_text(json.dumps({"spec": {"containers": [agent]}}))
    grant_least_role(cluster, namespace, "pool")
    made = Controller(tmp_path / "pool", fleet, cluster, namespace, pod_template=str(template))
    with contextlib.closing(made):
        made.start()
        job = {"image": cluster.push("plain:1"), "runs_on": {"disk": "20M"}}
        run = start(
            ctl,
            project,
            workspace=job | {"run": f"dd if=/dev/zero of=big bs=1M count=30; {HOLD}"},
            outside=job | {"run": f"dd if=/dev/zero of=/big bs=1M count=100; {HOLD}"},
        )
        ended = ctl.wait(run, status=1)
    assert failures(ended, "workspace") == failures(ended, "outside") == ["disk_limit"]
    assert "past its runs_on.disk" in ended.job("workspace")["reason"]
    assert "the Pod was evicted" in ended.job("outside")["reason"]
