"""Times a fully cached run of 213 jobs, and planning at 100 to 10,000 jobs."""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from harness import engines
from harness.ctl import Ctl, Run
from harness.fleet import Fleet
from harness.project import Project
from harness.tools import Argument, execute, tool
from harness.waiting import wait_until

TARGET_MS = 200
CELLS = 71
SIZES = (100, 1000, 3000, 10000)
# A large repository, and the files of it that `sources` selects.
COMMITS = 80000
COMMITS_PER_TAG = 80
FILES = 20000
SELECTED = 500


def history(commits: int) -> Iterator[str]:
    """Empty commits and their tags, for git fast-import."""
    for number in range(commits):
        yield "commit refs/heads/main\n"
        yield f"committer A <a@example.invalid> {number + 1} +0000\ndata 0\n"
        if number % COMMITS_PER_TAG == 0:
            yield f"reset refs/tags/v{number}\nfrom refs/heads/main\n"


def make_project(path: Path, commits: int) -> Project:
    project = Project(path)
    execute(["git", "fast-import"], cwd=path, stdin="".join(history(commits)).encode())
    project.git("gc")
    for number in range(SELECTED):
        project.write(f"csrc/{number // 20}/{number}.c", f"int f{number};\n")
    for number in range(FILES - SELECTED):
        project.write(f"rest/{number // 20}/{number}.py", "")
    return project


def chained(image: str) -> str:
    """Three jobs for each cell, each with a key of its own and the file of the one before."""
    return f"""
        x-job: &job {{image: "{image}", env: {{CELL: "${{{{ job.name }}}}"}}, outputs: [out]}}
        jobs:
          build:
            <<: *job
            matrix: {{cell: {list(range(CELLS))}}}
            runs_on: {{cpus: 1, memory: 1Gi}}
            sources: [csrc/]
            run: echo "$CELL" > out
          test:
            <<: *job
            needs: [build]
            matrix: {{from: build}}
            runs_on: {{cpus: 1, memory: 512Mi}}
            sources: [csrc/0/]
            run: cat "$BUILDML_INPUTS/build/out" > out; echo "$CELL" >> out
          upload:
            <<: *job
            needs: [test]
            matrix: {{from: build}}
            sources: []
            run: cat "$BUILDML_INPUTS/test/out" > out; echo "$CELL" >> out
        """


def flat(jobs: int, image: str) -> str:
    """Jobs with a key each, which no agent can take."""
    return f"""
        jobs:
          build:
            matrix: {{a: {list(range(100))}, b: {list(range(jobs // 100))}}}
            image: {image}
            runs_on: {{labels: {{pool: none}}}}
            sources: [csrc/]
            run: make ${{{{ matrix.a }}}}-${{{{ matrix.b }}}}
        """


@contextlib.contextmanager
def running(scratch: Path, state: Path) -> Iterator[tuple[Ctl, str]]:
    """Gives a client of a server with one agent, and an image in a registry on loopback."""
    podman = engines.podman()
    with contextlib.ExitStack() as stack:
        images = stack.enter_context(contextlib.closing(engines.Images(podman)))
        registry = engines.Registry(scratch / "registry", images)
        stack.callback(registry.stop)
        (state / "registry").mkdir(parents=True, exist_ok=True)
        (scratch / "registry/data").symlink_to(state / "registry")
        if not any((state / "registry").iterdir()):
            registry.push("bench:1", "bench")
        fleet = stack.enter_context(contextlib.closing(Fleet(scratch / "fleet", podman)))
        fleet.server.data_dir = state / "server"
        fleet.start()
        agent = fleet.add_agent(cpus=None, memory=None, start=False)
        agent.state_dir = state / "agent"
        agent.env |= {
            "PATH": f"{Path(__file__).resolve().parent}/stand-in:{os.environ['PATH']}",
            "BENCH_PODMAN": str(tool("podman")),
            "BENCH_MEMO": str(scratch),
        }
        agent.start()
        yield fleet.ctl, f"{registry.address}/bench:1"


def wall_ms(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def since_submission_ms(run: Run, moment: str) -> float:
    elapsed = datetime.fromisoformat(moment) - datetime.fromisoformat(run["create_time"])
    return elapsed.total_seconds() * 1000


def spread(samples: Sequence[float]) -> str:
    return f"{statistics.median(samples):.0f} ({min(samples):.0f}-{max(samples):.0f})"


def latest(ctl: Ctl) -> Run:
    return Run(ctl.json("ls", "--limit", 1)[0])


def build(ctl: Ctl, arguments: Sequence[Argument]) -> None:
    ctl.start(*arguments)
    wait_until(lambda: bool(latest(ctl)["end_time"]), "the first build", timeout=3600)
    assert latest(ctl)["state"] == "succeeded", latest(ctl)["reason"]


def time_cached(ctl: Ctl, arguments: Sequence[Argument], repeats: int) -> str:
    on_server, on_client = [], []
    for _ in range(repeats):
        on_client.append(wall_ms(lambda: ctl("run", *arguments)))
        run = latest(ctl)
        assert run["counts"]["cached"] == run["counts"]["total"] == 3 * CELLS, run["counts"]
        on_server.append(since_submission_ms(run, run["end_time"]))
    verdict = "met" if statistics.median(on_server) <= TARGET_MS else "MISSED"
    return f"{spread(on_server)} | {spread(on_client)} | {verdict}"


def time_queueing(ctl: Ctl, arguments: Sequence[Argument]) -> float:
    """From submission until the last job has its key and is in the queue."""
    run = ctl.start(*arguments)
    last = f"a=99,b={latest(ctl)['counts']['total'] // 100 - 1}"

    def queued() -> str | None:
        moment: str | None = ctl.json("why", run, last)["job"]["queue_time"]
        return moment

    moment = wait_until(queued, "every job to be queued")
    ctl("cancel", run)
    return since_submission_ms(latest(ctl), moment)


def measure(scratch: Path, options: argparse.Namespace) -> None:
    state, repeats = (options.state or scratch / "state").resolve(), options.repeats
    project = make_project(scratch / "project", options.commits)
    with running(scratch, state) as (ctl, in_registry):
        images = {"registry": in_registry, "agent-only": engines.BUSYBOX}
        files = {kind: project.pipeline(chained(image), kind) for kind, image in images.items()}
        for jobs in SIZES:
            project.pipeline(flat(jobs, in_registry), f"flat-{jobs}")
        project.commit()
        ctl("repo", "add", "bench", project.path, "--replace")
        project.write("README", "An uncommitted change.")

        def registered(name: str) -> list[Argument]:
            return [f".buildml/{name}.yml", "--repo", "bench"]

        if options.only != "planning":
            for kind in images:
                build(ctl, registered(kind))
            print(f"\nms: median (range) of {repeats}; load {os.getloadavg()[0]:.1f}")
            print(f"| Source | Image | Submission to end | Whole command | {TARGET_MS} ms |")
            for kind, file in files.items():
                print(f"| registered | {kind} | {time_cached(ctl, registered(kind), repeats)} |")
                print(f"| working tree | {kind} | {time_cached(ctl, [file], repeats)} |")
        if options.only != "cached":
            print(f"\nms: median (range) of 3; load {os.getloadavg()[0]:.1f}")
            print("| Jobs | plan | Submission to all queued | Per job |")
            for jobs in SIZES:
                arguments = registered(f"flat-{jobs}")
                plan = [wall_ms(partial(ctl, "plan", *arguments)) for _ in range(3)]
                queue = [time_queueing(ctl, arguments) for _ in range(3)]
                each = statistics.median(queue) / jobs
                print(f"| {jobs} | {spread(plan)} | {spread(queue)} | {each:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/run cache", description=__doc__)
    parser.add_argument("--state", type=Path, help="keep the results here, to build only once")
    parser.add_argument("--repeats", type=int, default=11, help="cached runs of each kind")
    parser.add_argument("--commits", type=int, default=COMMITS, help="the history's length")
    parser.add_argument("--only", choices=["cached", "planning"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="buildml-bench-") as folder:
        measure(Path(folder), options)


if __name__ == "__main__":
    main()
