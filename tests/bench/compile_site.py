"""Builds a project in real jobs, with no compiler cache, with buildml's, or with a peer."""

import contextlib
import json
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar

from site_under_test import cpu_seconds

from harness import engines
from harness.ctl import Json
from harness.fleet import Agent, Fleet
from harness.project import Project
from harness.waiting import wait_until

PLAIN = "no cache"
BUILDML = "buildml"
PEERS = ("sccache", "ccache")
LONGEST_BUILD_SECONDS = 7200

FOLDER_REPLY = (
    '<?xml version="1.0"?><D:multistatus xmlns:D="DAV:"><D:response><D:href>{}</D:href>'
    "<D:propstat><D:prop><D:resourcetype><D:collection/></D:resourcetype>"
    "<D:getlastmodified>Thu, 01 Jan 2026 00:00:00 GMT</D:getlastmodified></D:prop>"
    "<D:status>HTTP/1.1 200 OK</D:status></D:propstat></D:response></D:multistatus>"
)


class PeerStore(BaseHTTPRequestHandler):
    """The peers' remote store. It is in memory and checks no token, so it costs them little."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    entries: ClassVar[dict[str, bytes]] = {}

    def do_GET(self) -> None:
        self._reply(200 if self.path in self.entries else 404, self.entries.get(self.path, b""))

    def do_HEAD(self) -> None:
        self._reply(200 if self.path in self.entries else 404)

    def do_PUT(self) -> None:
        self.entries[self.path] = self._body()
        self._reply(201)

    def do_PROPFIND(self) -> None:
        self._body()
        self._reply(207, FOLDER_REPLY.format(self.path).encode())

    def log_message(self, *_: object) -> None:
        pass

    def _body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def _reply(self, status: int, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def tool_keys(tool: str, store: str) -> Json:
    """The keys of a job that builds with `tool`."""
    build = "bash -eo pipefail build.sh\n"
    if tool == "sccache":
        env = {"SCCACHE_WEBDAV_ENDPOINT": store, "SCCACHE_SERVER_UDS": "/tmp/sccache.sock"}
        build = (
            f"$LAUNCHER --start-server\n{build}"
            'echo "result counts $($LAUNCHER --show-stats --stats-format json)"\n'
            "$LAUNCHER --stop-server >/dev/null\n"
        )
    elif tool == "ccache":
        env = {
            "CCACHE_REMOTE_STORAGE": store,
            "CCACHE_REMOTE_ONLY": "1",
            # Its default mode returns a stale object for nvcc when only host-side text changes.
            "CCACHE_DEPEND": "1",
            # Otherwise it would not cache a unit whose headers were only just checked out.
            "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",
        }
        build += "echo \"result counts $($LAUNCHER --print-stats --format json | tr -d '\\n')\"\n"
    else:
        return {"run": build, "env": {}} | ({"compile": True} if tool == BUILDML else {})
    return {"run": build, "env": env | {"LAUNCHER": f"/opt/peers/bin/{tool}"}}


@dataclass(frozen=True)
class Cell:
    """One job that has ended."""

    tool: str
    attempt: Json
    log: str

    @property
    def results(self) -> dict[str, str]:
        """From the script's lines "result NAME VALUE"."""
        return dict(re.findall(r"^result (\w+) (.*)$", self.log, re.MULTILINE))

    def usage(self, name: str) -> float:
        return float(self.attempt["outcome"]["usage"][name])

    def count(self, name: str) -> int:
        """A field of CompileUse, for a job with `compile`."""
        return int(self.attempt["outcome"]["compile"][name])

    @property
    def hits_and_misses(self) -> tuple[int, int]:
        """sccache counts each step of an nvcc call, and the others the whole call."""
        if self.tool == BUILDML:
            return self.count("hits"), self.count("misses")
        counts = json.loads(self.results["counts"])
        if self.tool == "ccache":
            hits = counts["direct_cache_hit"] + counts["preprocessed_cache_hit"]
            return hits, counts["cache_miss"]
        hits, misses = (counts["stats"][name]["counts"] for name in ("cache_hits", "cache_misses"))
        return sum(hits.values()), sum(misses.values())


@dataclass(frozen=True)
class Build:
    """One run that has ended."""

    cells: list[Cell]
    # Empty if it succeeded.
    failure: str
    # What the server and the agents took meanwhile.
    daemon_cpu_seconds: float

    @property
    def cell(self) -> Cell:
        (only,) = self.cells
        return only

    @property
    def seconds(self) -> float:
        """The job's set-up and its script, with the container's start."""
        return self.cell.usage("setup_time") + self.cell.usage("run_time")

    @property
    def cpu_seconds(self) -> float:
        return sum(cell.usage("cpu_time") for cell in self.cells) + self.daemon_cpu_seconds

    def count(self, name: str) -> int:
        return sum(cell.count(name) for cell in self.cells)


class CompileSite:
    """A server, and a store for the peers."""

    def __init__(self, fleet: Fleet, image: str, peer_store: str) -> None:
        self.fleet = fleet
        self.image = image
        self.peer_store = peer_store
        self._named = 0

    def new_name(self) -> str:
        self._named += 1
        return f"bench{self._named}"

    @contextlib.contextmanager
    def fresh_agents(self, count: int = 1, cpus: int = 2) -> Iterator[None]:
        """The fleet's only agents, each with an empty state folder."""
        add = self.fleet.add_agent
        agents = [add(self.new_name(), cpus=cpus, memory="16Gi") for _ in range(count)]
        try:
            yield
        finally:
            for agent in agents:
                self._remove(agent)

    def _remove(self, agent: Agent) -> None:
        wait_until(lambda: not agent.containers(), f"{agent.name} to remove its containers")
        agent.stop()
        agent.wait_until_offline()
        del self.fleet.agents[agent.name]
        shutil.rmtree(agent.state_dir)


class Repository:
    """A registered repository, of which no cache holds anything yet."""

    def __init__(self, site: CompileSite, tool: str, files: Mapping[str, str]) -> None:
        self._site = site
        self._tool = tool
        self._name = site.new_name()
        self.project = Project(site.fleet.folder / self._name)
        self.write(files)
        self.project.commit()
        grant = ("--grant", "host_network=protected")
        site.fleet.ctl("repo", "add", self._name, self.project.path, *grant)

    def write(self, files: Mapping[str, str]) -> None:
        for path, text in files.items():
            self.project.write(path, text)

    def build(self, keys: Json | None = None, may_fail: bool = False) -> Build:
        """Commits, and builds on a fresh agent. `keys` are more of the job's keys."""
        with self._site.fresh_agents():
            return self.build_on_fleet(keys, may_fail)

    def build_on_fleet(self, keys: Json | None = None, may_fail: bool = False) -> Build:
        """The same on the agents that there are."""
        self._commit(keys or {})
        fleet = self._site.fleet
        pids = [daemon.process.pid for daemon in (fleet.server, *fleet.agents.values())]
        before = sum(map(cpu_seconds, pids))
        number = fleet.ctl.start(".buildml/ci.yml", "--repo", self._name)
        # The harness's own wait would give up on a long build.
        waiter = fleet.ctl.spawn("wait", number, "--json")
        wait_until(lambda: not waiter.running, "the build", LONGEST_BUILD_SECONDS)
        daemons = sum(map(cpu_seconds, pids)) - before
        run = fleet.ctl.show(number)
        failed = next((job for job in run["jobs"] if job["state"] != "succeeded"), None)
        if failed and not may_fail:
            log = fleet.ctl("logs", number, failed["name"], status=None).text
            raise RuntimeError(f"with {self._tool}: {failed['reason']}\n{log[-4000:]}")
        cells = [
            Cell(self._tool, run.attempt(name), fleet.ctl.log(number, name)) for name in run.states
        ]
        return Build(cells, failed["reason"] if failed else "", daemons)

    def _commit(self, keys: Json) -> None:
        of_tool = tool_keys(self._tool, f"{self._site.peer_store}/{self._name}")
        job = {
            "image": self._site.image,
            "container": {"network": "host"},
            "runs_on": {"cpus": 2, "memory": "4Gi"},
            "cache": False,
            "retry": {"out_of_memory": 0},
            **of_tool,
            **keys,
            "env": {"PYTHON": "3.12"} | of_tool["env"] | keys.get("env", {}),
        }
        # JSON is YAML.
        self.project.write(".buildml/ci.yml", json.dumps({"version": 1, "jobs": {"build": job}}))
        self.project.commit()


@contextlib.contextmanager
def new_compile_site(image: str) -> Iterator[CompileSite]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="buildml-bench-")))
        store = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), PeerStore))
        threading.Thread(target=store.serve_forever, daemon=True).start()
        stack.callback(store.shutdown)
        fleet = stack.enter_context(contextlib.closing(Fleet(folder, engines.Engine("podman", {}))))
        fleet.start()
        yield CompileSite(fleet, image, f"http://127.0.0.1:{store.server_port}")
