"""Fixtures for the tests that build, copy and tag images."""

import contextlib

import pytest

from harness.locked_registry import LockedRegistry


@pytest.fixture
def make_registry(tmp_path, podman):
    with contextlib.ExitStack() as registries:

        def make(name):
            made = LockedRegistry(tmp_path / name, podman)
            registries.callback(made.close)
            registries.callback(made.forget_in, podman)
            return made

        yield make


@pytest.fixture
def hub(make_registry):
    """A registry with a password, which holds BusyBox as base:1."""
    made = make_registry("hub")
    made.push("base:1")
    return made


@pytest.fixture
def fleet(hub, make_fleet, docker):
    """A server with buildx and the password. Unprotected runs may push, and write tags "pr-*"."""
    login = hub.login(unprotected="push", unprotected_tags=["pr-*"])
    remotes = {"tries": 3, "retry_delay": "10ms"}
    return make_fleet({"registries": [login], "remotes": remotes, "buildx": str(docker.buildx)})


@pytest.fixture
def builder(fleet, docker):
    """An agent with Docker."""
    return fleet.add_agent("builder", engine=docker)


@pytest.fixture
def run_ref(ctl, project):
    """Commits the project, and runs its pipeline as a registered repository at the branch."""

    def run(status=0, start=False):
        project.commit()
        if not ctl.json("repo", "ls"):
            ctl("repo", "add", "app", project.path, "--shared-credentials")
        branch = project.git("branch", "--show-current")
        arguments = [".buildml/ci.yml", "--repo", "app", "--ref", branch]
        if status == 2:
            return ctl("run", *arguments, status=2).error
        return ctl.start(*arguments) if start else ctl.run(*arguments, status=status)

    return run
