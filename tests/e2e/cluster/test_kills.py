"""Jobs in Pods, while the server and the controller are killed and Pods are deleted at random."""

import collections
import contextlib
import json
import os
import random
import signal

import pytest

from harness.waiting import wait_until

pytestmark = pytest.mark.skipif(
    not os.environ.get("BUILDML_LONG_TESTS"), reason="tests/run full cluster"
)
JOBS = int(os.environ.get("BUILDML_POD_JOBS", "200"))
LINES = [f"line {number}" for number in range(1, 21)]


@pytest.fixture
def fleet(make_fleet):
    return make_fleet({"scheduling": {"agent_lease": "45s"}})


class Faults:
    """Each method does one harm, if there is something to do it to."""

    def __init__(self, cluster, release, fleet, chance):
        self.cluster, self.release, self.fleet, self.chance = cluster, release, fleet, chance
        self.counts = collections.Counter()
        self.deleted = set()

    def kill_server(self):
        self.fleet.server.kill()
        self.fleet.server.start()
        self.counts["kills of the server"] += 1

    def kill_controller(self):
        for pod in self.release.pods("controller"):
            if not any(one["ready"] for one in pod["status"].get("containerStatuses", [])):
                continue
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, StopIteration):
                os.kill(self.cluster.pid_in(pod, "controller"), signal.SIGKILL)
                self.counts["kills of the controller"] += 1
            # The kubelet would wait longer before each restart, and a new Pod starts at once.
            self.cluster.delete("Pod", pod["metadata"]["name"], self.release.namespace, grace=0)

    def kill_both(self):
        self.kill_controller()
        self.kill_server()

    def delete_pod(self):
        if pods := self.release.pods("job"):
            name = self.chance.choice(pods)["metadata"]["name"]
            grace = self.chance.choice([None, 0])
            self.cluster.delete("Pod", name, self.release.job_namespace, grace)
            self.deleted.add(name)
            self.counts["deletions of Pods"] += 1


def test_jobs_survive_random_kills_and_leave_no_pod(cluster, install_chart, fleet, ctl, project):
    image = cluster.push("busybox:1")
    release = install_chart(settings={"max_pods": 8, "default_memory": "128M"})
    secrets_before = len(cluster.items("Secret", release.job_namespace))
    project.pipeline(f"""
        jobs:
          part:
            image: "{image}"
            matrix: {{n: {list(range(JOBS))}}}
            runs_on: {{cpus: 1}}
            retry: {{agent_lost: 100, host_fault: 0}}
            outputs: ["*.out"]
            run: |
              for i in $(seq {len(LINES)}); do echo line $i; sleep 0.1; done
              echo ${{{{ matrix.n }}}} > ${{{{ matrix.n }}}}.out
          sum:
            image: "{image}"
            needs: [part]
            retry: {{agent_lost: 100, host_fault: 0}}
            run: find "$BUILDML_INPUTS" -name '*.out' -exec cat {{}} + | sort -n | xargs
    """)
    project.commit()
    ctl("repo", "add", "demo", project.path)
    run = ctl.start(".buildml/ci.yml", "--repo", "demo")

    seed = int(os.environ.get("BUILDML_SEED", random.randrange(1 << 32)))
    print("BUILDML_SEED", seed)
    chance = random.Random(seed)
    faults = Faults(cluster, release, fleet, chance)
    harms = [faults.kill_server, faults.kill_controller, faults.kill_both, *[faults.delete_pod] * 3]

    def progress():
        """The phase of each attempt so far, and the run's state."""
        shown = ctl.show(run)
        for job in shown["jobs"]:
            assert job["state"] != "failed", json.dumps(job, indent=1) + ctl.log(run, job["name"])
        return [one["phase"] for job in shown["jobs"] for one in job["attempts"]], shown["state"]

    # Faults follow the jobs' progress, so that a slow machine sees about as many as a fast one.
    turns = []
    while (seen := progress())[1] != "succeeded":
        if not turns:
            turns = [*harms, *[None] * (2 * len(harms))]
            chance.shuffle(turns)
        if harm := turns.pop():
            harm()
        wait_until(lambda last=seen: progress() != last, "an attempt to get further")

    jobs = ctl.wait(run)["jobs"]
    print(dict(faults.counts), sum(len(job["attempts"]) - 1 for job in jobs), "retries")
    assert len(faults.counts) == 3
    assert " ".join(map(str, range(JOBS))) in ctl.log(run, "sum").splitlines()
    for job in jobs:
        for attempt in job["attempts"][:-1]:
            assert f"buildml-{attempt['id']}" in faults.deleted, attempt
        if job["name"] != "sum":
            printed = ctl.log(run, job["name"]).splitlines()
            assert [line for line in printed if line.startswith("line ")] == LINES, job["name"]

    wait_until(lambda: not release.pods("job"), "the last Pod to go")
    wait_until(
        lambda: len(cluster.items("Secret", release.job_namespace)) == secrets_before,
        "the Pods' Secrets to go",
    )
    wait_until(lambda: not ctl.agents()[release.name]["jobs"], "the room to be free")
