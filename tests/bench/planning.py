"""Measures how much of the budget for planning the largest real pipelines use."""

import argparse
import contextlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

from site_under_test import cpu_seconds

from harness import engines
from harness.fleet import Fleet
from harness.project import Project
from harness.tools import execute

BASE_SECONDS = 10
SECONDS_PER_JOB = 0.005
SECONDS_PER_FILE = 0.0002
SECONDS_PER_BAKE = 0.25


@dataclass(frozen=True)
class Case:
    name: str
    jobs: int
    files: int
    # The job's keys beside its matrix, in flow style.
    keys: str
    bakes: int = 0

    @property
    def budget(self) -> float:
        more = self.jobs * SECONDS_PER_JOB + self.bakes * SECONDS_PER_BAKE
        more += self.files * SECONDS_PER_FILE
        return min(BASE_SECONDS + more, 10 * BASE_SECONDS)


SCRIPT = "run: 'echo ${{ matrix.i }}', env: {CELL: '${{ job.name }}'}"
BY_NAME = "sources: ['src/${{ matrix.i }}/', '**/*.h', '!**/test_*']"
BY_FOLDER = "sources: ['src/${{ matrix.i }}/', src/0/part1/, '!**/test_*']"
CASES = (
    Case("100 jobs", 100, 100, SCRIPT),
    Case("10,000 jobs", 10_000, 100, SCRIPT),
    Case("100,000 files, 100 `sources` of folders", 100, 100_000, f"{SCRIPT}, {BY_FOLDER}"),
    Case("100,000 files, 20 `sources` with `**/*.h`", 20, 100_000, f"{SCRIPT}, {BY_NAME}"),
    Case("50 bake jobs", 50, 100, "bake: {files: [bake.hcl], vars: {I: '${{ matrix.i }}'}}", 100),
)
BAKE_FILE = """
variable "I" {}
target "default" {
  args = { I = I }
  output = ["type=local,dest=out"]
}
"""


def commit_source(project: Project, case: Case) -> None:
    """Commits the case's pipeline as p.yml and its files, without writing them to the disk."""
    job = f"{{matrix: {{i: {list(range(case.jobs))}}}, {case.keys}}}"
    files = {
        "p.yml": f"version: 1\njobs: {{a: {job}}}\n",
        "bake.hcl": BAKE_FILE,
        "Dockerfile": "FROM scratch\n",
        ".gitattributes": "*.bat eol=crlf\n",
    }
    for number in range(case.files):
        ending = "h" if number % 10 == 0 else "cc"
        files[f"src/{number // 1000 % 100}/part{number // 50}/file{number}.{ending}"] = ""
    stream = "commit refs/heads/main\ncommitter A <a@example.invalid> 1 +0000\ndata 0\n"
    stream += "".join(f"M 644 inline {path}\ndata {len(t)}\n{t}\n" for path, t in files.items())
    execute(["git", "fast-import"], cwd=project.path, stdin=stream.encode())


def measure(folder: Path, case: Case) -> float:
    """The CPU time of the whole server for `plan`, which is more than the budget is charged."""
    project = Project(folder / "project")
    commit_source(project, case)
    engine = engines.no_engine()
    settings = {"buildx": str(engine.buildx)}
    with contextlib.closing(Fleet(folder / "fleet", engine, settings)) as fleet:
        fleet.start()
        fleet.ctl("repo", "add", "r", project.path, "--grant", "host_jobs=all")
        pid = fleet.server.process.pid
        before = cpu_seconds(pid, case.bakes > 0)
        jobs = fleet.ctl.json("plan", "p.yml", "--repo", "r", status=None)["jobs"]
        assert [job["verdict"] for job in jobs] == ["no_agent"] * case.jobs, jobs[0]
        return cpu_seconds(pid, case.bakes > 0) - before


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/run planning", description=__doc__)
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    options = parser.parse_args()
    print("| Pipeline | CPU time | Its budget |\n|---|--:|--:|")
    for case in CASES:
        if options.only not in case.name:
            continue
        with tempfile.TemporaryDirectory(prefix="buildml-bench-") as folder:
            print(f"| {case.name} | {measure(Path(folder), case):.2f} s | {case.budget:.0f} s |")


if __name__ == "__main__":
    main()
