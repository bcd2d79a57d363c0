"""Host, container and bake jobs that a test takes through their script one step at a time."""

import contextlib
import json
import os
import re
import signal
from collections.abc import Sequence
from pathlib import Path

from harness.ctl import Ctl, Json, Run
from harness.engines import BUSYBOX
from harness.fleet import Agent
from harness.process import processes_naming
from harness.project import Project
from harness.tools import tool
from harness.waiting import wait_until

KINDS = ("host", "container", "bake")
LINES_PER_STEP = 100
MIB = 1 << 20
# The folder beside the projects that paused scripts name. It need not exist.
PAUSED = "paused"

# Before each pause, and after the last, it prints the next numbered lines. It pauses by stopping a
# child whose arguments name the test's folder, by which the test finds it even inside BuildKit.
_SCRIPT = """
n=0
lines() {{ for _ in $(seq {lines}); do n=$((n + 1)); echo "line $n."; done; }}
for step in $(seq {pauses}); do lines; sh -c 'kill -STOP $$' "{mark}/$step"; done
head -c {noise} /dev/urandom | base64 -w 4000
lines
mkdir -p out
head -c {size} /dev/urandom >"out/$1"
"""

_DOCKERFILE = """
FROM scratch AS build
COPY busybox /bin/busybox
COPY script /script
RUN --network=none ["/bin/busybox", "sh", "-ec", "/bin/busybox --install /bin; sh -e /script bake"]
FROM scratch
COPY --from=build /out /
"""


class SteppedJobs:
    """One job of each of `kinds`, named so.

    After its last pause each prints `noise` random bytes as text, and makes a file of `size` random
    bytes. With a `tag`, the bake job also pushes that file as an image.
    """

    def __init__(
        self,
        project: Project,
        kinds: Sequence[str] = KINDS,
        *,
        pauses: int,
        size: int = 16,
        noise: int = 0,
        tag: str | None = None,
    ) -> None:
        self.kinds = kinds
        self._project = project
        self._pauses = pauses
        self._mark = project.path.parent / PAUSED / project.path.name
        script = _SCRIPT.format(
            lines=LINES_PER_STEP, pauses=pauses, mark=self._mark, size=size, noise=noise
        )
        project.write("script", script)
        if "bake" in kinds:
            project.write("busybox", tool("busybox").read_bytes()).chmod(0o755)
            project.write("Dockerfile", _DOCKERFILE)
            app = {"output": ["type=local,dest=out"]}
            if tag:
                app = {"output": [*app["output"], "type=registry"], "tags": [tag]}
            project.write("docker-bake.json", json.dumps({"target": {"app": app}}))

    def pipeline(self, each: Json | None = None, **others: Json) -> Path:
        """`each` has more keys for these jobs, and `others` are more jobs."""
        jobs: dict[str, Json] = {
            "host": {"run": "sh -e script host", "outputs": ["out/*"]},
            "container": {
                "image": BUSYBOX,
                "container": {"network": "none"},
                "run": "sh -e script container",
                "outputs": ["out/*"],
            },
            "bake": {"bake": {"files": ["docker-bake.json"], "targets": ["app"]}},
        }
        chosen = {kind: jobs[kind] | (each or {}) for kind in self.kinds}
        return self._project.pipeline("jobs: " + json.dumps(chosen | others))

    def paused(self, step: int) -> set[int]:
        """The processes that wait at that step now."""
        found = set()
        for pid, words in processes_naming(self._mark).items():
            with contextlib.suppress(OSError):
                state = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
                if state == "T" and words.rstrip().endswith(f"/{step}"):
                    found.add(pid)
        return found

    def wait_for_pause(self, step: int, copies: int = 1) -> set[int]:
        """Waits until exactly `copies` executions of each job are there."""
        count = copies * len(self.kinds)
        return wait_until(
            lambda: found if len(found := self.paused(step)) == count else None,
            f"{count} scripts to reach step {step}",
        )

    def resume(self, step: int) -> None:
        send(self.wait_for_pause(step), signal.SIGCONT)

    def check_logs(self, ctl: Ctl, run: int) -> None:
        """Each job's latest attempt has printed each line once, in order."""
        for kind in self.kinds:
            numbers = [int(n) for n in re.findall(r"line (\d+)\.$", ctl.log(run, kind), re.M)]
            assert numbers == list(range(1, (self._pauses + 1) * LINES_PER_STEP + 1)), kind

    def histories(self, run: Run) -> set[tuple[tuple[str, str | None], ...]]:
        """For each job, where its attempts ran and how they failed."""
        return {
            tuple((one["agent"], one["outcome"]["failure"]) for one in run.job(kind)["attempts"])
            for kind in self.kinds
        }


def wait_for_supervisors(agent: Agent) -> None:
    """Waits until its jobs have ended, whether or not it or the server knows."""
    wait_until(lambda: not processes_naming(agent.state_dir / "attempts"), "the jobs to end")


def send(pids: set[int], how: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, how)
