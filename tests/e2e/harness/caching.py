"""Short ways to ask about the cache."""

from pathlib import Path

from harness.ctl import Ctl, Run
from harness.project import Project
from harness.tools import Argument

QUICK_RETRIES = {"remotes": {"tries": 3, "retry_delay": "0s"}}


def built(run: Run) -> set[str]:
    """The jobs that an agent ran."""
    return {
        job["name"]
        for job in run["jobs"]
        if job["execution_id"] and job["attempts"] and not job["cached"]
    }


def why(ctl: Ctl, run: int, job: str) -> str:
    return ctl("why", run, job).text


def verdicts(ctl: Ctl, *arguments: Argument) -> dict[str, str]:
    return {job["name"]: job["verdict"] for job in ctl.json("plan", *arguments)["jobs"]}


def planned(ctl: Ctl, *arguments: Argument) -> str:
    """What `plan` says of a pipeline's only job: its verdict, a colon and the reason."""
    (job,) = ctl.json("plan", *arguments)["jobs"]
    return f"{job['verdict']}: {job['reason']}"


def register(ctl: Ctl, project: Project, name: str = "demo", *flags: Argument) -> tuple[str, ...]:
    """Commits and registers the project, and returns the arguments that run its pipeline."""
    project.commit()
    ctl("repo", "add", name, project.path, *flags)
    return (".buildml/ci.yml", "--repo", name)


def library(path: Path, **files: str) -> Project:
    """Another repository, with one commit."""
    project = Project(path)
    for name, content in files.items():
        project.write(name, content)
    project.commit()
    return project


def add_submodule(parent: Project, url: Argument, path: str) -> None:
    parent.git("-c", "protocol.file.allow=always", "submodule", "add", url, path)


def pin_submodule(parent: Project, path: str, commit: str) -> None:
    """Commits a bump."""
    parent.git("-C", path, "fetch", "origin")
    parent.git("-C", path, "checkout", commit)
    parent.commit()
