"""Copies of docs/examples, and what they need around them."""

import os
import shutil
import stat
from pathlib import Path

from harness.ctl import Ctl, Json, Run
from harness.engines import Engine, Registry
from harness.fleet import Fleet
from harness.project import Project
from harness.tools import ROOT, Argument, execute, unavailable


class Example(Project):
    """A repository with the files of docs/examples/`name`, and no commit yet."""

    def __init__(self, name: str, parent: Path) -> None:
        super().__init__(parent / name.replace("/", "-"))
        shutil.copytree(ROOT / "docs/examples" / name, self.path, dirs_exist_ok=True)

    def edit(self, file: str, old: str, new: str) -> None:
        text = (self.path / file).read_text()
        assert old in text, f"{file} has no {old!r}"
        self.write(file, text.replace(old, new))

    def register(self, ctl: Ctl, name: str, *flags: Argument) -> None:
        self.commit()
        ctl("repo", "add", name, self.path, *flags)


def add_accelerator_host(fleet: Fleet, kind: str, arch: str, engine: Engine | None = None) -> None:
    """Starts an agent named `kind` that declares one device, whose file is a twin of /dev/full."""
    node = fleet.folder / f"{kind}-device"
    try:
        os.mknod(node, stat.S_IFCHR | 0o666, os.makedev(1, 7))
    except PermissionError:
        unavailable("root, to make device files")
    device = {"kind": kind, "arch": arch, "nodes": [str(node)]}
    fleet.add_agent(kind, engine=engine, host_jobs=False, config={"devices": [device]})


def push_image(podman: Engine, recipe: str, registry: Registry) -> None:
    """Puts the image of deploy/make-image at RECIPE:1."""
    target = f"{registry.address}/{recipe}:1"
    command = [podman.name, "push", "--tls-verify=false", podman.make_image(recipe), target]
    # Compressing a toolchain takes minutes on a busy machine.
    execute(command, env=podman.env, timeout=900)


def start_push(ctl: Ctl, repo: str, ref: str) -> int:
    """Reports a push, and returns the id of the one run that it starts."""
    delivery = ctl.json("trigger", "--repo", repo, "--ref", ref, "--detach")
    (run,) = (pipeline["run_id"] for pipeline in delivery["pipelines"] if pipeline["run_id"])
    return int(run)


def succeeded(ctl: Ctl, run: int) -> Run:
    """Waits for a run, and shows the logs of its failed jobs if it has any."""
    ended = ctl.wait(run, status=None)
    failed: list[Json] = [job for job in ended["jobs"] if job["state"] == "failed"]
    assert ended["state"] == "succeeded", "\n".join(
        f"{job['name']}: {job['reason']}\n{ctl('logs', run, job['name'], status=None).text[-3000:]}"
        for job in failed
    )
    return ended
