"""kill -9 of the server and of agents, in each phase of each kind of job."""

import contextlib
import hashlib
import signal
import time

from stepped_jobs import MIB, SteppedJobs, send, wait_for_supervisors

from harness.engines import Engine
from harness.files import files_under
from harness.project import Project
from harness.waiting import wait_until


def size_of(files):
    total = 0
    for file in files:
        with contextlib.suppress(FileNotFoundError):  # A transfer has just ended.
            total += file.stat().st_size if file.is_file() else 0
    return total


@contextlib.contextmanager
def frozen(pids):
    send(pids, signal.SIGSTOP)
    try:
        yield
    finally:
        send(pids, signal.SIGCONT)


def test_kills_during_set_up_script_and_upload(
    make_cabled_fleet, network, start_far, docker, project, tmp_path
):
    fleet = make_cabled_fleet()
    ctl, server = fleet.ctl, fleet.server
    fleet.add_agent("near", labels={"side": "near"})
    far = fleet.add_agent("far", engine=docker, cpus=3, labels={"side": "far"}, start=False)
    start_far(far)
    jobs = SteppedJobs(project, pauses=3, size=12 * MIB)
    seed = {
        "runs_on": {"labels": {"side": "near"}},
        "run": f"head -c {36 * MIB} /dev/urandom >seed",
        "outputs": ["seed"],
    }
    file = jobs.pipeline({"needs": ["seed"], "runs_on": {"labels": {"side": "far"}}}, seed=seed)
    restarts = ((server, server.start), (far, lambda: start_far(far)))

    def break_off_twice(receiver, begin, progress):
        """Stalls 36 MiB of transfers at each third, for a kill of each program."""
        before = receiver.arrived
        receiver.drop("quota over 12 mbytes")
        begin()
        for third, (victim, restart) in enumerate(restarts, 1):
            wait_until(lambda third=third: progress() > third * 8 * MIB, "the transfer to stall")
            victim.kill()
            receiver.heal()
            if third == 1:
                receiver.drop("quota over 12 mbytes")
            restart()
        return before

    started = []
    before = break_off_twice(
        network.far,
        lambda: started.append(ctl.start(file)),
        lambda: size_of((far.state_dir / "artifacts").glob(".*.part")),
    )
    (run,) = started
    followers = [ctl.spawn(command, run) for command in ("watch", "wait")]
    readers = {kind: ctl.spawn("logs", run, kind, "-f") for kind in jobs.kinds}
    jobs.wait_for_pause(1)
    # Starting afresh after the second kill would have sent 16 MiB or more again.
    assert network.far.arrived - before < 52 * MIB

    for reader in readers.values():
        reader.wait_for(lambda reader=reader: b"line 100." in reader.data, "the first lines")
    for step, (victim, restart) in enumerate(restarts, 1):
        victim.kill()
        jobs.resume(step)
        jobs.wait_for_pause(step + 1)
        restart()

    before = break_off_twice(
        network.near,
        lambda: jobs.resume(3),
        lambda: size_of(files_under(server.data_dir / "blobs")) - 36 * MIB,
    )
    assert [follower.wait().status for follower in followers] == [0, 0]
    assert network.near.arrived - before < 52 * MIB
    shown = ctl.show(run)
    assert jobs.histories(shown) == {(("far", None),)}
    jobs.check_logs(ctl, run)
    for kind, reader in readers.items():
        assert reader.wait().text == ctl.log(run, kind)
        (output,) = shown.job(kind)["outputs"]
        ctl("get", run, kind, "-o", tmp_path / kind)
        data = (tmp_path / kind / output["path"]).read_bytes()
        assert (len(data), hashlib.sha256(data).hexdigest()) == (12 * MIB, output["sha256"])


def test_jobs_end_while_both_are_down_for_longer_than_a_lease(make_fleet, docker, project):
    lease = 8
    fleet = make_fleet({"scheduling": {"agent_lease": f"{lease}s"}, "buildx": str(docker.buildx)})
    agent = fleet.add_agent(engine=docker, cpus=3)
    jobs = SteppedJobs(project, pauses=1)
    run = fleet.ctl.start(jobs.pipeline())
    jobs.wait_for_pause(1)
    # It would get the jobs if they counted as lost.
    fleet.add_agent("spare", engine=docker, cpus=3)

    agent.kill()
    wait_until(lambda: not agent.is_connected(), "the lease to start")
    fleet.server.kill()
    lease_end = time.monotonic() + lease
    jobs.resume(1)
    wait_for_supervisors(agent)
    wait_until(lambda: time.monotonic() > lease_end, "the outage to outlast the lease")
    agent.start(wait=False)
    agent.process.wait_for(lambda: "cannot reach" in agent.process.error, "it to miss the server")
    fleet.server.start()

    assert jobs.histories(fleet.ctl.wait(run)) == {(("one", None),)}
    jobs.check_logs(fleet.ctl, run)


def test_a_whole_fleet_reconnects_at_once(make_fleet, docker, project, tmp_path):
    fleet = make_fleet({"buildx": str(docker.buildx)})
    ctl = fleet.ctl
    no_engine = Engine("none", {})
    no_engine.runs = False
    bare = [fleet.add_agent(f"a{i}", engine=no_engine, cpus=1, start=False) for i in range(28)]
    for name in ("docker1", "docker2"):
        fleet.add_agent(name, engine=docker, cpus=1, host_jobs=False, start=False)
    agents = fleet.agents.values()
    for agent in agents:
        agent.start(wait=False)
    on_hosts = SteppedJobs(project, ["host"], pauses=1)
    on_docker = SteppedJobs(Project(tmp_path / "on-docker"), ["container", "bake"], pauses=1)
    cells = {"matrix": {"cell": list(range(len(bare)))}, "env": {"CELL": "${{ matrix.cell }}"}}
    host_run, docker_run = ctl.start(on_hosts.pipeline(cells)), ctl.start(on_docker.pipeline())
    paused = on_hosts.wait_for_pause(1, copies=len(bare)) | on_docker.wait_for_pause(1)

    # Frozen agents cannot spread their tries, so all come with a log and a result at one moment.
    with frozen({agent.process.pid for agent in agents}):
        fleet.server.kill()
        send(paused, signal.SIGCONT)
        for agent in agents:
            wait_for_supervisors(agent)
        fleet.server.start()

    attempts = [job["attempts"] for run in (host_run, docker_run) for job in ctl.wait(run)["jobs"]]
    assert sorted(one["agent"] for (one,) in attempts) == sorted(fleet.agents)
    assert ctl("logs", host_run).text.count("line 200.") == len(bare)
    on_docker.check_logs(ctl, docker_run)


def test_a_reader_that_stalls_holds_up_nobody(make_fleet, other_docker, project):
    fleet = make_fleet({"buildx": str(other_docker.buildx)})
    ctl = fleet.ctl
    fleet.add_agent(engine=other_docker, cpus=3)
    # It is more than the buffers on the way to a reader hold.
    noise = 24 * MIB
    jobs = SteppedJobs(project, pauses=1, noise=noise)
    run = ctl.start(jobs.pipeline())
    stalled, brisk = ([ctl.spawn("logs", run, kind, "-f") for kind in jobs.kinds] for _ in range(2))
    for reader in stalled:
        reader.wait_for(lambda reader=reader: b"line 100." in reader.data, "the first lines")

    with frozen({reader.pid for reader in stalled}):
        jobs.resume(1)
        ctl.wait(run)
        logs = [reader.wait().data for reader in brisk]

    for reader, log in zip(stalled, logs, strict=True):
        assert len(log) > noise
        assert log.count(b"line 200.\n") == 1
        assert hashlib.sha256(reader.wait().data).digest() == hashlib.sha256(log).digest()
