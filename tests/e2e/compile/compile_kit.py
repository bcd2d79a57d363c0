"""What the tests of the compiler cache share."""

import json
from pathlib import Path

from harness.ctl import Json, Run
from harness.project import Project

# Compiles every C file by its absolute path and with debug information, as CMake does.
COMPILE_ALL = 'for unit in *.c; do gcc -g -O1 -c "$PWD/$unit"; done'


def write_units(project: Project, *names: str) -> None:
    """Writes NAME.c for each name."""
    for name in names:
        project.write(f"{name}.c", f"int {name}(void) {{ return {len(name)}; }}\n")


def compiling_job(run: str = COMPILE_ALL, **more: object) -> Json:
    """A job with `compile` that runs each time, since its own result is never reused."""
    return {"compile": True, "cache": False, "run": run} | more


def write_jobs(project: Project, **jobs: Json) -> Path:
    """Writes a pipeline of these jobs, and returns its file."""
    return project.pipeline("jobs: " + json.dumps(jobs))


def compile_use(run: Run, job: str) -> Json:
    """Outcome.compile of the job's latest attempt."""
    use: Json = run.attempt(job)["outcome"]["compile"]
    return use


def hits_and_misses(run: Run, job: str) -> tuple[int, int]:
    use = compile_use(run, job)
    return use["hits"], use["misses"]
