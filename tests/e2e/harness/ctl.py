"""buildctl-ml, as a user runs it."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.process import Process, Terminal
from harness.tools import Argument, Output, execute, program
from harness.waiting import wait_until

Json = dict[str, Any]

ENDED_JOB_STATES = ("succeeded", "failed", "cancelled", "skipped")


class Run(Json):
    """What `show --json` prints."""

    @property
    def id(self) -> int:
        return int(self["id"])

    @property
    def states(self) -> dict[str, str]:
        """Each job's state, by its name."""
        return {job["name"]: job["state"] for job in self["jobs"]}

    def job(self, name: str) -> Json:
        jobs: dict[str, Json] = {job["name"]: job for job in self["jobs"]}
        return jobs[name]

    def attempt(self, job: str) -> Json:
        """The job's latest."""
        attempts: list[Json] = self.job(job)["attempts"]
        return attempts[-1]


class Ctl:
    """Each call checks that the exit status is `status`, unless that is None."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._spawned = 0
        self._children = contextlib.ExitStack()
        self.env = {
            "XDG_CONFIG_HOME": str(folder / "config"),
            "XDG_STATE_HOME": str(folder / "state"),
        }

    def __call__(
        self,
        *arguments: Argument,
        status: int | None = 0,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        stdin: bytes = b"",
    ) -> Output:
        command = [program("buildctl-ml"), *arguments]
        return execute(command, status=status, env=self.env | dict(env or {}), cwd=cwd, stdin=stdin)

    def json(self, *arguments: Argument, status: int | None = 0) -> Any:
        return json.loads(self(*arguments, "--json", status=status).data)

    def spawn(self, *arguments: Argument) -> Process:
        """Starts a command that `close` stops if it still runs."""
        self._spawned += 1
        log = self._folder / f"ctl-{self._spawned}"
        process = Process([program("buildctl-ml"), *arguments], log, self.env)
        self._children.callback(process.stop)
        return process

    def in_terminal(self, *arguments: Argument) -> Terminal:
        """Like `spawn`, on a pseudo-terminal."""
        terminal = Terminal([program("buildctl-ml"), *arguments], self.env)
        self._children.callback(terminal.close)
        return terminal

    def close(self) -> None:
        self._children.close()

    def run(self, *arguments: Argument, status: int = 0) -> Run:
        """Runs a pipeline to its end."""
        return Run(self.json("run", *arguments, status=status))

    def start(self, *arguments: Argument) -> int:
        """Starts a run and returns its id."""
        return int(self("run", *arguments, "--detach").text)

    def show(self, run: int) -> Run:
        return Run(self.json("show", run))

    def wait(self, run: int, status: int | None = 0) -> Run:
        return Run(self.json("wait", run, status=status))

    def log(self, run: int, job: str) -> str:
        return self("logs", run, job).text

    def agents(self) -> dict[str, Json]:
        return {agent["name"]: agent for agent in self.json("agents")}

    def wait_for_job(self, run: int, job: str, state: str) -> Run:
        """Returns the run once `job` is in `state`. Fails at once if the job ends otherwise."""

        def probe() -> Run | None:
            shown = self.show(run)
            found = shown.job(job)
            if found["state"] == state:
                return shown
            assert found["state"] not in ENDED_JOB_STATES, f"never became {state}: {found}"
            return None

        return wait_until(probe, f"{job} to be {state}")

    def wait_for_script(self, run: int, job: str) -> None:
        """A job is "running" from when it is placed, and its log may arrive before this is so."""

        def probe() -> bool:
            attempt = self.wait_for_job(run, job, "running").attempt(job)
            return bool(attempt["phase"] == "running")

        wait_until(probe, f"the script of {job} to run")

    def wait_for_log(self, run: int, job: str, line: str) -> None:
        """Waits for a whole line. Fails at once if the job ends without it."""

        def probe() -> bool:
            found = self.show(run).job(job)
            if line in self.log(run, job).splitlines():
                return True
            assert found["state"] not in ENDED_JOB_STATES, f"never printed {line!r}: {found}"
            return False

        wait_until(probe, f"{job} to print {line!r}")
