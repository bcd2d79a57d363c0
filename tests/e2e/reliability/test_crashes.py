"""kill -9 of the server and of agents, in each phase of each kind of job."""

import contextlib
import hashlib
import signal
import time

from stepped_jobs import SteppedJobs, send

from harness.engines import Engine
from harness.process import processes_naming
from harness.waiting import wait_until

MIB = 1 << 20


def size_of(files):
    total = 0
    for file in files:
        with contextlib.suppress(FileNotFoundError):  # A transfer has just ended.
            total += file.stat().st_size if file.is_file() else 0
    return total


def test_kills_during_set_up_script_and_upload(
    make_cabled_fleet, network, start_far, docker, project, tmp_path
):
    fleet = make_cabled_fleet()
    ctl, server = fleet.ctl, fleet.server
    fleet.add_agent("near", labels={"side": "near"})
    far = fleet.add_agent("far", engine=docker, cpus=3, labels={"side": "far"}, start=False)
    start_far(far)
    jobs = SteppedJobs(project, ["host", "container", "bake"], pauses=3, size=12 * MIB)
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
        lambda: size_of((server.data_dir / "blobs").rglob("*")) - 36 * MIB,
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
    jobs = SteppedJobs(project, ["host", "container", "bake"], pauses=1)
    run = fleet.ctl.start(jobs.pipeline())
    jobs.wait_for_pause(1)
    # It would get the jobs if they counted as lost.
    fleet.add_agent("spare", engine=docker, cpus=3)

    agent.kill()
    wait_until(lambda: not agent.is_connected(), "the lease to start")
    fleet.server.kill()
    lease_end = time.monotonic() + lease
    jobs.resume(1)
    wait_until(lambda: not processes_naming(agent.state_dir / "attempts"), "the jobs to end")
    wait_until(lambda: time.monotonic() > lease_end, "the outage to outlast the lease")
    agent.start(wait=False)
    agent.process.wait_for(lambda: "cannot reach" in agent.process.error, "it to miss the server")
    fleet.server.start()

    assert jobs.histories(fleet.ctl.wait(run)) == {(("one", None),)}
    jobs.check_logs(fleet.ctl, run)


def test_a_whole_fleet_reconnects_at_once(fleet, ctl, project):
    no_engine = Engine("none", {})
    no_engine.runs = False
    agents = [fleet.add_agent(f"a{i}", engine=no_engine, cpus=1, start=False) for i in range(30)]
    for agent in agents:
        agent.start(wait=False)
    jobs = SteppedJobs(project, ["host"], pauses=1)
    cells = {"matrix": {"cell": list(range(len(agents)))}, "env": {"CELL": "${{ matrix.cell }}"}}
    run = ctl.start(jobs.pipeline(cells))
    paused = jobs.wait_for_pause(1, copies=len(agents))

    # Frozen agents cannot spread their tries, so all come with a log and a result at one moment.
    frozen = {agent.process.pid for agent in agents}
    send(frozen, signal.SIGSTOP)
    try:
        fleet.server.kill()
        send(paused, signal.SIGCONT)
        fleet.server.start()
    finally:
        send(frozen, signal.SIGCONT)

    attempts = [job["attempts"] for job in ctl.wait(run)["jobs"]]
    assert sorted(one["agent"] for (one,) in attempts) == sorted(agent.name for agent in agents)
    assert ctl("logs", run).text.count("line 200.") == len(agents)


def test_a_reader_that_stalls_holds_up_nobody(agent, ctl, project, gate):
    script = f"echo first; {gate.wait}; seq 4000000"
    run = ctl.start(project.pipeline(f"jobs: {{flood: {{run: '{script}'}}}}"))
    stalled, brisk = (ctl.spawn("logs", run, "flood", "-f") for _ in range(2))
    stalled.wait_for(lambda: b"first" in stalled.data, "the first line")
    send({stalled.pid}, signal.SIGSTOP)
    try:
        gate.open()
        ctl.wait(run)
        whole = brisk.wait().data
    finally:
        send({stalled.pid}, signal.SIGCONT)
    assert whole.endswith(b"\n3999999\n4000000\n")
    assert hashlib.sha256(stalled.wait().data).digest() == hashlib.sha256(whole).digest()
