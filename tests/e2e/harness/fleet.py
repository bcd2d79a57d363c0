"""A real buildd-ml and real buildagent-ml processes, on free loopback ports."""

import contextlib
import json
import os
import signal
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from harness.ctl import Ctl, Json
from harness.engines import Engine
from harness.ports import Ports
from harness.process import Process, processes_naming
from harness.tools import Argument, program
from harness.waiting import PATIENCE_SECONDS, wait_until


class Daemon:
    """A program that can be stopped and started again. `config` is read at each start."""

    def __init__(self, folder: Path, config: Json | None) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.config = config
        self._starts: list[Process] = []

    @property
    def process(self) -> Process:
        """That of the latest start."""
        return self._starts[-1]

    @property
    def running(self) -> bool:
        return bool(self._starts) and self.process.running

    def stop(self) -> None:
        """Asks it to stop, which it must do cleanly."""
        output = self.process.stop()
        assert output.status == 0, f"{self.folder.name} exited with {output.status}"

    def kill(self) -> None:
        self.process.stop(signal.SIGKILL)

    def _launch(self, command: list[Argument], env: dict[str, str]) -> None:
        assert not self.running
        if self.config is not None:
            # JSON is YAML.
            (self.folder / "config.yml").write_text(json.dumps(self.config, indent=2))
            command = [*command, "--config", self.folder / "config.yml"]
        self._starts.append(Process(command, self.folder / f"start-{len(self._starts) + 1}", env))


class Server(Daemon):
    """Its first start picks the ports, which stay its own while it is down."""

    def __init__(self, folder: Path, config: Json | None) -> None:
        super().__init__(folder, config)
        self.data_dir = folder / "data"
        self.address = "127.0.0.1:0"
        self.http_address = "127.0.0.1:0"
        self.ports = Ports()
        # A command that the server's own is added to, and that executes it.
        self.wrapper: list[Argument] = []

    def _with_port(self, address: str) -> str:
        host, _, port = address.rpartition(":")
        picks = port == "0" and host.startswith("127.")
        return f"{host}:{self.ports.reserve(host)}" if picks else address

    def reserve_ports(self) -> None:
        self.address, self.http_address = map(self._with_port, (self.address, self.http_address))

    def launch(self) -> None:
        """Starts it, and does not wait."""
        self.reserve_ports()
        listen = ["--listen", self.address, "--http-listen", self.http_address]
        command = [*self.wrapper, program("buildd-ml"), "--data-dir", self.data_dir]
        self._launch([*command, *listen], {})

    def start(self) -> None:
        file = self.data_dir / "endpoints.json"
        file.unlink(missing_ok=True)
        self.launch()
        self.process.wait_for(file.exists, "the server to serve")
        endpoints = json.loads(file.read_text())
        self.address, self.http_address = endpoints["grpc"], endpoints["http"]

    def token(self, kind: str = "admin") -> str:
        return (self.data_dir / f"{kind}.token").read_text().strip()

    def metrics(self) -> str:
        return self.get("/metrics", self.token())

    def get(self, path: str, token: str = "") -> str:
        """An HTTP GET. A status other than 200 raises HTTPError."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", f"Bearer {token}")] if token else []
        with opener.open(f"http://{self.http_address}{path}", timeout=PATIENCE_SECONDS) as response:
            body: bytes = response.read()
        return body.decode()


class Agent(Daemon):
    """`flags` and `env` may be changed between starts."""

    def __init__(
        self, fleet: "Fleet", name: str, flags: list[Argument], engine: Engine, config: Json | None
    ) -> None:
        super().__init__(fleet.folder / f"agent-{name}", config)
        self.name = name
        self.flags = flags
        self.engine = engine
        self.env = dict(engine.env)
        self.state_dir = self.folder / "state"
        self.token_file = fleet.server.data_dir / "agent.token"
        # Empty: the fleet's own server.
        self.server_address = ""
        self._fleet = fleet

    def start(self, wait: bool = True) -> None:
        """With `wait`, returns once it is connected and has tried its engine and devices."""
        command: list[Argument] = [
            program("buildagent-ml"),
            *("--server", self.server_address or self._fleet.server.address),
            *("--token-file", self.token_file),
            *("--state-dir", self.state_dir, "--name", self.name, "--engine", self.engine.name),
        ]
        self._launch([*command, *self.flags], self.env)
        if wait:
            self.process.wait_for(self._has_reported, f"{self.name} to connect")

    def _has_reported(self) -> bool:
        listed = self._fleet.ctl.agents().get(self.name)
        if listed is None or listed["state"] == "offline":
            return False
        # An agent whose engine is slow to answer connects without it.
        awaited = ("has not answered yet", "a trial container is starting")
        return not any(words in listed["reason"] for words in awaited)

    def wait_until_offline(self) -> None:
        """The server hears of an agent's end a little after the fact."""
        wait_until(lambda: not self.is_connected(), f"{self.name} to go offline")

    def is_connected(self) -> bool:
        listed = self._fleet.ctl.agents().get(self.name)
        return listed is not None and listed["state"] != "offline"

    def containers(self) -> list[str]:
        """Those that this agent made, running or not."""
        file = self.state_dir / "instance-id"
        if not file.exists() or not self.engine.runs:
            return []
        return self.engine.containers(f"buildml.agent={file.read_text().strip()}")


class Fleet:
    """One server with its agents, and a client that holds the admin token."""

    def __init__(self, folder: Path, engine: Engine, config: Json | None = None) -> None:
        """`engine` is the agents' default, and `config` the server's settings."""
        self.folder = folder
        self.server = Server(folder / "server", config)
        self.ctl = Ctl(folder / "ctl")
        self.agents: dict[str, Agent] = {}
        self._engine = engine

    def start(self) -> None:
        self.server.start()
        self.ctl.env["BUILDML_SERVER"] = self.server.address
        self.ctl.env["BUILDML_TOKEN"] = self.server.token()

    def add_agent(
        self,
        name: str = "one",
        *,
        engine: Engine | None = None,
        cpus: int | None = 2,
        memory: str | None = "4Gi",
        labels: dict[str, str] | None = None,
        host_jobs: bool = True,
        flags: Sequence[Argument] = (),
        config: Json | None = None,
        env: dict[str, str] | None = None,
        start: bool = True,
    ) -> Agent:
        """With None for `cpus` or `memory`, the agent finds its own."""
        words = list(flags)
        words += ["--cpus", cpus] if cpus else []
        words += ["--memory", memory] if memory else []
        words += ["--allow-host-jobs"] if host_jobs else []
        words += [f"--label={key}={value}" for key, value in (labels or {}).items()]
        agent = self.agents[name] = Agent(self, name, words, engine or self._engine, config)
        agent.env |= env or {}
        if start:
            agent.start()
        return agent

    def close(self) -> None:
        """Ends everything. Fails if a fleet that was whole leaves a container behind."""
        daemons: list[Daemon] = [*self.agents.values(), self.server]
        engines_are_clean = False
        try:
            if all(daemon.running for daemon in daemons):
                self._cancel_runs()
                wait_until(lambda: not self._containers(), "the agents to remove containers")
                engines_are_clean = True
        finally:
            with contextlib.ExitStack() as last_first:
                last_first.callback(self.server.ports.close)
                last_first.callback(self._kill_supervisors)
                if not engines_are_clean:
                    last_first.callback(self._remove_containers)
                for daemon in reversed(daemons):
                    if daemon.running:
                        last_first.callback(daemon.stop)
                last_first.callback(self.ctl.close)

    def _cancel_runs(self) -> None:
        for run in self.ctl.json("ls", "--limit", 0):
            if run["state"] in ("waiting", "running"):
                self.ctl("cancel", run["id"])
                self.ctl.wait(run["id"], status=None)

    def _containers(self) -> list[tuple[Engine, str]]:
        agents = self.agents.values()
        return [(agent.engine, found) for agent in agents for found in agent.containers()]

    def _remove_containers(self) -> None:
        for engine, container in self._containers():
            engine("kill", container, status=None)
            engine("rm", "--force", container, status=None)

    def _kill_supervisors(self) -> None:
        """They outlive their agent by design."""
        for agent in self.agents.values():
            for pid in processes_naming(agent.state_dir):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
