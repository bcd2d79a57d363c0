"""kill -9 of an agent, or a cancel, in the middle of pulling or pushing an image."""

import contextlib
import secrets

import pytest
from stepped_jobs import MIB, SteppedJobs

from harness.engines import BUSYBOX
from harness.locked_registry import LockedRegistry
from harness.process import processes_naming
from harness.valve import Valve
from harness.waiting import wait_until


@pytest.fixture
def hub(tmp_path, podman):
    with contextlib.closing(LockedRegistry(tmp_path / "hub", podman)) as made:
        yield made


@pytest.fixture
def valve(hub):
    """The way to the registry for the server, agents and engines."""
    with contextlib.closing(Valve(hub.address)) as made:
        yield made


@pytest.fixture
def fleet(hub, valve, make_fleet, docker):
    login = hub.login(prefix=valve.address, unprotected="push", unprotected_tags=["1"])
    return make_fleet({"registries": [login], "buildx": str(docker.buildx)})


@pytest.fixture
def base_image(engine, hub, valve):
    """The reference by digest of base:1, and its $FLAVOUR, which makes its configuration large.

    An engine may have the image's layer already, but must fetch that.
    """
    flavour = secrets.token_hex(50_000)
    hub.push("base:1", flavour)
    pinned = f"{valve.address}/base@{hub.digest('base:1')}"
    yield pinned, flavour
    engine("rmi", "--no-prune", pinned, status=None)


def test_a_kill_during_a_pull(engine, base_image, fleet, ctl, project, valve):
    pinned, flavour = base_image
    job = f"{{image: '{valve.address}/base:1', run: echo $FLAVOUR}}"
    run = ctl.start(project.pipeline(f"jobs: {{use: {job}}}"))
    ctl.wait_for_job(run, "use", "queued")
    valve.shut_after(len(flavour) // 2)
    agent = fleet.add_agent(engine=engine, config={"disk_budget": 0, "health_interval": "1s"})
    wait_until(valve.is_shut, "the pull to stall")

    # The engine's client outlives the agent, so the image arrives with nobody there to see it.
    agent.kill()
    valve.open()
    wait_until(lambda: not processes_naming(agent.state_dir / "tmp"), "the pull to end")
    engine("image", "inspect", pinned)
    agent.start()

    assert len(ctl.wait(run).job("use")["attempts"]) == 1
    assert ctl.log(run, "use").splitlines().count(flavour) == 1
    wait_until(
        lambda: engine("image", "inspect", pinned, status=None).status != 0,
        "the image to go, as the agent's own and over its budget",
    )


def test_a_stalled_pull_holds_no_other_job_and_is_cancelled(
    engine, base_image, fleet, ctl, project, valve
):
    _, flavour = base_image
    run = ctl.start(
        project.pipeline(f"jobs: {{use: {{image: '{valve.address}/base:1', run: id}}}}")
    )
    ctl.wait_for_job(run, "use", "queued")
    valve.shut_after(len(flavour) // 2)
    agent = fleet.add_agent(engine=engine)
    wait_until(valve.is_shut, "the pull to stall")

    ctl.run(project.pipeline(f"jobs: {{other: {{image: '{BUSYBOX}', run: id}}}}"))
    ctl("cancel", run)
    assert ctl.wait(run, status=1).states == {"use": "cancelled"}
    assert not processes_naming(agent.state_dir / "tmp")


def test_a_kill_during_a_push(fleet, ctl, docker, project, hub, valve, tmp_path):
    agent = fleet.add_agent(engine=docker)
    jobs = SteppedJobs(project, ["bake"], pauses=1, size=4 * MIB, tag=f"{valve.address}/app:1")
    run = ctl.start(jobs.pipeline())
    valve.shut_after(2 * MIB)
    jobs.resume(1)
    wait_until(valve.is_shut, "the push to stall")

    agent.kill()
    valve.open()
    assert hub.digest("app:1") is None
    agent.start()

    shown = ctl.wait(run)
    assert jobs.histories(shown) == {(("one", None),)}
    jobs.check_logs(ctl, run)
    assert shown.job("bake")["images"] == {"app": f"{valve.address}/app@{hub.digest('app:1')}"}
    ctl("get", run, "bake", "-o", tmp_path / "got")
    made = (tmp_path / "got/out/bake").read_bytes()
    assert len(made) == 4 * MIB
    assert hub.contents("app:1").count(made) == 1
