"""Repositories to build, and a way to hold a job at a known point."""

import shlex
import shutil
import textwrap
from pathlib import Path

from harness.tools import ROOT, Argument, execute

_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Test"), ("EMAIL", "test@example.invalid"))
}


class Project:
    """A git work tree on the branch main, with no commit at first."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir(parents=True)
        self.git("init", "--initial-branch=main")

    def git(self, *arguments: Argument) -> str:
        return execute(["git", *arguments], cwd=self.path, env=_IDENTITY).text.strip()

    def write(self, name: str, content: str | bytes) -> Path:
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def pipeline(self, text: str, name: str = "ci") -> Path:
        """Writes .buildml/`name`.yml: a version line, then `text` without its indentation."""
        return self.write(f".buildml/{name}.yml", "version: 1\n" + textwrap.dedent(text).lstrip())

    def commit(self, message: str = "Change") -> str:
        """Commits everything and returns the commit's id."""
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")


class Gate:
    """Holds host jobs until the test opens it. A job runs `wait`, one line of shell."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self._open = folder / "open"
        # Bounded, so that a job ends even if the tests are killed.
        self.wait = (
            f"for _ in $(seq 24000); do test -e {shlex.quote(str(self._open))} && break;"
            " sleep 0.05; done"
        )

    def open(self) -> None:
        self._open.touch()


def copy_example(name: str, parent: Path) -> Path:
    """Copies docs/examples/`name` into `parent`, outside git, and returns its pipeline file."""
    shutil.copytree(ROOT / "docs/examples" / name, parent / name)
    return parent / name / ".buildml/wheel.yml"
