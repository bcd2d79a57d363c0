"""Where and when jobs start, and what `why` says meanwhile."""

from datetime import UTC, datetime

import pytest

from harness.machine import cuda, verdicts

pytestmark = pytest.mark.host_jobs_only

GPU = "accelerator: {kind: cuda}"


@pytest.fixture
def submit(ctl, project):
    """Starts a run of one host job, and returns its id once the job is in `state`."""

    def start(name, state, script="true", runs_on="", extra=""):
        file = project.pipeline(
            f"""
            jobs:
              {name}:
                runs_on: {{{runs_on}}}
                run: |
                  {script}
                {extra}
            """,
            name,
        )
        run = ctl.start(file)
        ctl.wait_for_job(run, name, state)
        return run

    return start


def host_of(ctl, run):
    (job,) = ctl.show(run)["jobs"]
    return job["attempts"][-1]["agent"]


def seconds_until(time):
    return (datetime.fromisoformat(time) - datetime.now(UTC)).total_seconds()


@pytest.mark.parametrize(
    ("runs_on", "lack"),
    [
        ("cpus: 3", "3 CPUs (2 free)"),
        ("memory: 3G", "of memory (2 GiB free)"),
        ("disk: 3G", "of disk (2 GiB free)"),
        (GPU, "1 cuda device (0 free)"),
    ],
    ids=["cpus", "memory", "disk", "devices"],
)
def test_jobs_are_packed_until_one_thing_runs_out(fleet, ctl, submit, make_gate, runs_on, lack):
    devices = cuda(2) if runs_on == GPU else {}
    fleet.add_agent(cpus=8, memory="8Gi", config={"disk": "8G"} | devices)
    first, second = make_gate(), make_gate()
    submit("first", "running", first.wait, runs_on)
    submit("second", "running", second.wait, runs_on)
    third = submit("third", "queued", runs_on=runs_on)
    assert lack in verdicts(ctl, third, "third")["one"]
    first.open()
    ctl.wait(third)
    assert ctl.agents()["one"]["jobs"] == ["second"]


def test_cpu_work_stays_off_a_gpu_host_and_leaves_room_for_its_gpus(fleet, ctl, submit, gate):
    fleet.add_agent("a-gpu", cpus=4, config=cuda(2))
    fleet.add_agent("b-cpu", cpus=2)
    hosts = [host_of(ctl, submit(f"cpu{i}", "running", gate.wait)) for i in range(4)]
    assert hosts == ["b-cpu", "b-cpu", "a-gpu", "a-gpu"]
    extra = submit("extra", "queued")
    assert "accelerators" in verdicts(ctl, extra, "extra")["a-gpu"]
    for name in ("gpu0", "gpu1"):
        submit(name, "running", gate.wait, GPU)
    gate.open()
    ctl.wait(extra)


@pytest.mark.parametrize("warm", ["a", "b"])
def test_the_host_with_the_cache_is_preferred(fleet, ctl, submit, warm):
    fleet.add_agent("a")
    fleet.add_agent("b")
    cold = "b" if warm == "a" else "a"
    # Both get the git mirror, so that only the cache tells them apart.
    ctl("agents", "drain", warm)
    submit("other", "succeeded")
    ctl("agents", "resume", warm)
    ctl("agents", "drain", cold)
    job = {"script": "ls objects/; touch objects/a.o", "extra": "caches: {objects: objects}"}
    submit("build", "succeeded", **job)
    ctl("agents", "resume", cold)
    run = submit("build", "succeeded", **job)
    assert host_of(ctl, run) == warm
    assert "a.o" in ctl.log(run, "build").splitlines()
    assert "holds the caches" in ctl("why", run, "build").text


def test_priority_goes_before_age(fleet, ctl, submit, gate, tmp_path):
    fleet.add_agent(cpus=1)
    submit("hold", "running", gate.wait)
    order = tmp_path / "order"
    runs = {
        name: submit(name, "queued", f"echo {name} >>{order}", extra=f"priority: {priority}")
        for name, priority in [("low", -5), ("old", 0), ("new", 0), ("high", 5)]
    }
    places = {name: ctl.json("why", run, name)["queue"]["position"] for name, run in runs.items()}
    assert places == {"high": 1, "old": 2, "new": 3, "low": 4}
    gate.open()
    ctl.wait(runs["low"])
    assert order.read_text().split() == ["high", "old", "new", "low"]


def test_a_job_for_all_gpus_is_not_starved_and_short_jobs_fill_in(fleet, ctl, submit, gate):
    fleet.add_agent(cpus=8, config=cuda(4))
    submit("short", "succeeded", runs_on=GPU)
    submit("hold", "running", gate.wait, GPU)
    large = submit("large", "queued", runs_on="accelerator: {kind: cuda, count: 4}")
    unknown = submit("unknown", "queued", runs_on=GPU)
    assert f"held for large of run {large}" in verdicts(ctl, unknown, "unknown")["one"]
    filler = submit("short", "succeeded", runs_on=GPU)
    assert "fills in while large waits" in ctl("why", filler, "short").text
    gate.open()
    ended = ctl.wait(large).attempt("large")["end_time"]
    began = ctl.wait(unknown).attempt("unknown")["start_time"]
    assert datetime.fromisoformat(ended) <= datetime.fromisoformat(began)


def test_why_gives_a_place_a_verdict_on_each_host_and_an_estimate(fleet, ctl, submit, gate):
    fleet.add_agent("busy", config=cuda(1))
    fleet.add_agent("drained", config=cuda(1))
    fleet.add_agent("plain")
    fleet.add_agent("arm", config={"arch": "aarch64"} | cuda(1))
    ctl("agents", "drain", "drained", "--reason", "new driver")
    submit("hold", "running", gate.wait, GPU)
    ahead = submit("ahead", "queued", runs_on=GPU)
    behind = submit("behind", "queued", runs_on=GPU)
    first = ctl.json("why", ahead, "ahead")["queue"]
    queue = ctl.json("why", behind, "behind")["queue"]
    assert (queue["position"], queue["length"], queue["deadline_time"]) == (2, 2, None)
    starts = [seconds_until(each["estimated_start_time"]) for each in (first, queue)]
    assert 0 < starts[0] < starts[1] - 1
    assert [host["agent"] for host in queue["hosts"] if host["fits"]] == ["busy", "drained"]
    said = verdicts(ctl, behind, "behind")
    assert "1 cuda device (0 free)" in said["busy"]
    assert "new driver" in said["drained"]
    assert "1 cuda device and the host has none" in said["plain"]
    assert "aarch64" in said["arm"]
    text = ctl("why", behind, "behind").text
    assert "position 2 of 2" in text and "estimated start" in text


def test_a_job_that_no_host_fits_blocks_nobody_and_starts_when_one_joins(fleet, agent, ctl, submit):
    run = submit("gpu", "queued", runs_on=GPU, extra="priority: 100")
    assert "no host fits" in ctl.show(run).job("gpu")["reason"]
    queue = ctl.json("why", run, "gpu")["queue"]
    assert queue["estimated_start_time"] is None
    assert seconds_until(queue["deadline_time"]) > 23 * 3600
    submit("plain", "succeeded")
    fleet.add_agent("late", config=cuda(1))
    assert ctl.wait(run).attempt("gpu")["agent"] == "late"


def test_only_a_job_with_no_host_fails_at_the_queue_deadline(make_fleet, project, gate):
    fleet = make_fleet({"scheduling": {"queue_deadline": "2s"}})
    fleet.add_agent(cpus=1)
    file = project.pipeline(f"""
        jobs:
          hold:
            priority: 1
            run: {gate.wait}
          patient:
            run: {gate.wait}
          huge: {{run: "true", runs_on: {{cpus: 64}}}}
        """)
    run = fleet.ctl.start(file)
    huge = fleet.ctl.wait_for_job(run, "huge", "failed").job("huge")
    assert huge["failure"] == "queue_deadline"
    assert "needs 64 CPUs and the host has 1" in huge["reason"]
    gate.open()
    states = fleet.ctl.wait(run, status=1).states
    assert states == {"hold": "succeeded", "patient": "succeeded", "huge": "failed"}
