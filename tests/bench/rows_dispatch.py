"""The targets that real jobs on a real agent are measured against."""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import peers
from site_under_test import Site, cpu_seconds, memory_mib, new_site, row, spread, timed_ms

from harness import engines
from harness.tools import execute
from harness.waiting import wait_until

MIB = 1 << 20


def host_job(script: str, cells: int = 0) -> str:
    job: dict[str, object] = {"sources": [], "run": script}
    if cells:
        job["matrix"] = {"cell": list(range(cells))}
    return f"jobs: {json.dumps({'job': job})}"


class Buildml(peers.Peer):
    """Each job is a run of its own."""

    def __init__(self, site: Site, sizes: peers.Sizes) -> None:
        super().__init__(site.folder, sizes)
        self.site = site
        self.ref = ""
        site.project.pipeline(host_job(self.command), "stamp")

    def start(self) -> None:
        self.site.start()
        self.site.fleet.add_agent(cpus=self.sizes.slots, memory=None)
        peers.time_one(self)

    def submit(self) -> None:
        self.site.submit("stamp", self.ref)


def latency_text(figures: peers.Figures) -> str:
    return "{latency_p50:.1f} ms ({latency_min:.1f} to {latency_p99:.1f})".format(**figures)


def measure_peers(names: list[str], sizes: peers.Sizes) -> dict[str, peers.Figures]:
    """In a process of their own, which adopts and ends whatever they leave behind."""
    if not names:
        return {}
    command = [sys.executable, peers.__file__, *names, f"--latency-jobs={sizes.latency_jobs}"]
    command.append(f"--jobs={sizes.throughput_jobs}")
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    found: dict[str, peers.Figures] = json.loads(done.stdout)
    for name in names:
        if name in found:
            row(f"Submit to script: {name}", latency_text(found[name]))
            row(f"Jobs a second, 8 slots: {name}", f"{found[name]['jobs_per_s']:.1f}")
        else:
            row(name, "did not run")
    return found


def rate_in_one_run(peer: Buildml) -> float:
    before, begin = len(peer.stamps()), time.time_ns()
    peer.site.finish(peer.site.submit("matrix"))
    ran = peer.stamps()[before:]
    return len(ran) * 1e9 / (max(ran) - begin)


def judge_latency(peer: Buildml, floor: peers.Figures, others: list[peers.Figures]) -> None:
    row("One synced commit of SQLite", f"{floor['wal_commit_p50']:.2f} ms")
    row("Submit to script: no scheduler", latency_text(floor))
    own = peers.latency(peer, 0.05, 0.1)
    p50, most = own["latency_p50"], 5 * floor["latency_p50"]
    row("Submit to script", latency_text(own), f"{most:.1f}, 5 times the floor", p50 <= most)
    if others:
        lead = min(other["latency_p50"] for other in others) / p50
        row("… faster than the best peer", f"{lead:.1f} times", "6", lead >= 6)
    peer.ref = "main"
    row("… of a branch, which is fetched first", latency_text(peers.latency(peer, 0.05, 0.1)))
    peer.ref = ""


def judge_rate(peer: Buildml, floor: peers.Figures, others: list[peers.Figures]) -> None:
    slots, least = peer.sizes.slots, floor["jobs_per_s"] / 3
    row(f"Jobs a second, {slots} slots: no scheduler", f"{floor['jobs_per_s']:.0f}")
    rates = [peers.throughput(peer)["jobs_per_s"] for _ in range(3)]
    rate = statistics.median(rates)
    target = f"{least:.0f}, a third of the floor"
    row(f"Jobs a second, {slots} slots", spread(rates, "a second"), target, rate >= least)
    if others:
        lead = rate / max(other["jobs_per_s"] for other in others)
        row("… more than the best peer", f"{lead:.1f} times", "25", lead >= 25)
    row("… as the cells of one run", spread([rate_in_one_run(peer) for _ in range(3)], "a second"))


def dispatch(scale: float, peer_names: list[str]) -> None:
    sizes = peers.Sizes(8, max(3, round(15 * scale)), max(8, round(100 * scale)))
    others = list(measure_peers(peer_names, sizes).values())
    for slots in (8, 32):
        own = peers.Sizes(slots, 2 * sizes.latency_jobs, 5 * sizes.throughput_jobs)
        floor = peers.floor(own)
        with new_site() as site:
            peer = Buildml(site, own)
            site.project.pipeline(host_job(peer.command, own.throughput_jobs), "matrix")
            peer.start()
            if slots == sizes.slots:
                judge_latency(peer, floor, others)
            judge_rate(peer, floor, others if slots == sizes.slots else [])


def container(scale: float) -> None:
    podman = engines.podman()
    with new_site() as site, contextlib.closing(engines.Images(podman)) as images:
        registry = engines.Registry(site.folder / "registry", images)
        try:
            pushed = registry.push("bench:1", "bench")
            for name, image in (("pushed", pushed), ("local", engines.BUSYBOX)):
                job = {"image": image, "container": {"network": "none"}, "cache": False}
                job |= {"sources": [], "run": "true"}
                site.project.pipeline(f"jobs: {json.dumps({'job': job})}", name)
            site.start()
            site.fleet.add_agent(engine=podman, memory=None)
            compare_with_podman(site, podman, max(3, round(11 * scale)))
        finally:
            registry.stop()


def compare_with_podman(site: Site, podman: engines.Engine, repeats: int) -> None:
    actions = {
        "bare": lambda: podman(
            "run", "--rm", "--network=none", engines.BUSYBOX, "sh", "-c", "true"
        ),
        "pushed": lambda: site.finish(site.submit("pushed")),
        "local": lambda: site.finish(site.submit("local")),
    }
    times: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(repeats + 1):
        for name, action in actions.items():
            times[name].append(timed_ms(action))
            # The agent removes a container after it has reported the job.
            wait_until(lambda: not site.fleet.agents["one"].containers(), "containers to go")
    bare, pushed, local = (samples[1:] for samples in times.values())
    most = statistics.median(bare) + 50
    row("A bare `podman run --rm`", spread(bare))
    met = statistics.median(pushed) < most
    row("A container job, submission to end", spread(pushed), f"{most:.0f}, 50 more", met)
    row("… with an image that is only on the agent", spread(local))


def logs(scale: float) -> None:
    jobs, chunks = max(2, round(200 * scale)), 96
    # Numbered chunks of 64 KiB. A shell would spend more CPU on them than buildml does.
    script = f"""exec perl -e '
        $| = 1;
        my $lines = join "", map {{ sprintf "%063d\\n", $_ }} 1 .. 1023;
        for my $n (0 .. {chunks - 1}) {{
          print sprintf("%063d\\n", $n) . $lines;
          select undef, undef, undef, 0.22;
        }}'"""
    lines = "".join(f"{line:063}\n" for line in range(1, 1024))
    expected = "".join(f"{number:063}\n{lines}" for number in range(chunks)).encode()
    with new_site() as site:
        peer = Buildml(site, peers.Sizes(jobs + 8, 30))
        site.project.pipeline(host_job(script, jobs), "flood")
        peer.start()
        quiet = peers.latency(peer, 0.05, 0.1)
        begin, run = time.monotonic(), site.submit("flood")
        wait_until(lambda: not site.call("GetRun", run_id=run).run.counts.pending, "the jobs")
        time.sleep(2)
        loud = peers.latency(peer, 0.05, 0.1)
        site.finish(run)
        rate = jobs * len(expected) / MIB / (time.monotonic() - begin)
        whole = 0
        for cell in range(jobs):
            pieces = site.call("ReadLog", run_id=run, job=f"job[cell={cell}]")
            whole += b"".join(piece.data for piece in pieces) == expected
    row(f"Whole logs of {jobs} jobs, at {rate:.0f} MiB/s", str(whole), str(jobs), whole == jobs)
    most = 2 * quiet["latency_p50"]
    target = f"{most:.1f}, twice as when quiet"
    row("Submit to script meanwhile", latency_text(loud), target, loud["latency_p50"] <= most)


def descendants(pid: int) -> list[int]:
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return children + [later for child in children for later in descendants(child)]


def idle(scale: float) -> None:
    seconds = max(2, 15 * scale)
    with new_site() as site:
        peer = Buildml(site, peers.Sizes())
        peer.start()
        agent = site.fleet.agents["one"].process.pid
        time.sleep(1)
        helpers = descendants(agent)
        before = sum(cpu_seconds(pid) for pid in (agent, *helpers))
        time.sleep(seconds)
        busy = (sum(cpu_seconds(pid) for pid in (agent, *helpers)) - before) / seconds
        # Its descendants share its code, so only their own pages are added.
        size = memory_mib(agent, "VmRSS") + sum(memory_mib(pid, "RssAnon") for pid in helpers)
        row("An idle agent's memory", f"{size:.1f} MiB", "25", size < 25)
        row("An idle agent's CPU", f"{busy:.2%}", "near zero: 0.5%", busy < 0.005)
        times = [timed_ms(lambda: site.fleet.ctl("ls")) for _ in range(31)]
        row("`buildctl-ml ls`, whole process", spread(times), "30", statistics.median(times) < 30)


def workspace(scale: float) -> None:
    files = round(50_000 * scale)
    with new_site() as site:
        for number in range(files):
            site.project.write(f"src/{number // 50}/{number}.c", f"int f{number};\n" * 50)
        site.project.pipeline('jobs: {job: {run: "true"}}', "checkout")
        site.project.git("config", "gc.auto", "0")
        site.project.commit()
        site.project.git("gc")
        site.start()
        agent = site.fleet.add_agent(memory=None)
        clones, setups = [], []
        for number in range(4):
            command = ["git", "clone", str(site.project.path), str(site.folder / f"clone-{number}")]
            clones.append(timed_ms(partial(execute, command)))
            run = site.submit("checkout")
            site.finish(run)
            usage = site.call("ListJobs", run_id=run).jobs[0].attempts[0].outcome.usage
            setups.append(usage.setup_time.ToMicroseconds() / 1000)
            wait_until(
                lambda: not any((agent.state_dir / "attempts").iterdir()), "it to be removed"
            )
    # The first job fills the mirror.
    met = statistics.median(setups[1:]) <= statistics.median(clones[1:])
    row(f"A local `git clone` of {files:,} files", spread(clones[1:]))
    row("A workspace of them, mirror warm", spread(setups[1:]), "the clone's", met)
