"""The other user of a site, with a repository and a token of their own."""

import contextlib
import json
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any

import peers
from site_under_test import Caller, Site, grpc

from harness.ctl import Json
from harness.project import Project
from harness.tools import Argument, Output

PATIENCE_S = 180


class NoisyUser:
    """Make it before the site starts. `silent` is a HOST:PORT that connects and never answers."""

    def __init__(self, site: Site, seconds: float) -> None:
        self.site = site
        self.project = Project(site.folder / "noisy")
        self.held = contextlib.ExitStack()
        listener = self.held.enter_context(socket.create_server(("127.0.0.1", 0), backlog=4096))
        self.silent = f"127.0.0.1:{listener.getsockname()[1]}"
        urls = {f"{use}_url": f"http://{self.silent}/{use}/" for use in ("upload", "index")}
        silent = {"name": "silent", "repositories": ["noisy"]} | urls
        site.fleet.server.config = {"publishing": {"package_repositories": [silent]}}
        self._seconds = seconds

    def join(self) -> None:
        ctl = self.site.fleet.ctl
        self.project.commit()
        ctl("repo", "add", "noisy", self.project.path, "--grant", "host_jobs=all")
        self._token = ctl("token", "create", "noisy", "--role=submit", "--repo=noisy").text.split()[
            -1
        ]
        self.caller = self.connect()

    def close(self) -> None:
        self.held.close()

    def connect(self, token: str = "") -> Caller:
        caller = Caller(self.site.fleet.server.address, token or self._token)
        self.held.callback(caller.close)
        return caller

    def ctl(self, *arguments: Argument) -> Output:
        return self.site.fleet.ctl(*arguments, status=None, env={"BUILDML_TOKEN": self._token})

    def push(self, **jobs: Json) -> None:
        """Commits a pipeline of these jobs. Their `sources` are empty unless they say otherwise."""
        plain = {
            name: job if "publish" in job else {"sources": []} | job for name, job in jobs.items()
        }
        self.push_text(f"jobs: {json.dumps(plain)}")

    def push_text(self, pipeline: str) -> None:
        self.project.pipeline(pipeline)
        self.project.commit()

    def submit(self) -> int | None:
        """Starts a run of main. None if one of the server's limits refuses it."""
        request = {
            "pipeline": ".buildml/ci.yml",
            "repo_ref": {"repository": "noisy", "ref": "main"},
        }
        try:
            return int(self.caller.call("SubmitRun", request=request).run.id)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise
            return None

    def start(self) -> int:
        """Like `submit`, for a run that must be accepted."""
        run = self.submit()
        if run is None:
            raise RuntimeError("the server refused a run that is within its limits")
        return run

    def finish(self, run: int) -> Any:
        """Waits for the run to end, in any state, and returns it."""
        return [change.run for change in self.caller.call("WatchRun", run_id=run, run_only=True)][
            -1
        ]

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        def seldom() -> object:
            time.sleep(0.2)
            return condition()

        if not peers.poll(seldom, PATIENCE_S):
            raise RuntimeError(f"gave up waiting for {what}")

    def wait_for_words(self, run: int, job: str, words: str) -> None:
        """Waits until `why` says them."""
        self.wait_until(lambda: words in self.ctl("why", run, job).text, f"{job}: {words}")

    def throughout(self) -> Iterator[None]:
        """Yields again and again, for as long as a case lasts."""
        end = time.monotonic() + self._seconds
        while time.monotonic() < end:
            yield
