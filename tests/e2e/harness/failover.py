"""Two servers with failover on one bucket, and agents and a client that know both."""

import contextlib
import json
import os
import re
import secrets
import shutil
import signal
from pathlib import Path

from harness.ctl import Json
from harness.engines import Engine
from harness.fleet import Agent, Fleet, Server
from harness.s3 import Place
from harness.tools import tool
from harness.valve import Valve
from harness.waiting import wait_until


def litestream_of(server: Server) -> list[int]:
    """The process ids of the server's children that keep a copy."""
    tasks = f"/proc/{server.process.pid}/task"
    children: list[int] = []
    for task in os.listdir(tasks):
        with contextlib.suppress(OSError), open(f"{tasks}/{task}/children") as file:
            children += map(int, file.read().split())
    return [pid for pid in children if os.readlink(f"/proc/{pid}/exe") == str(tool("litestream"))]


class Member(Server):
    """A server whose way to the bucket goes through `valve`. Its name is its folder's."""

    def __init__(self, folder: Path, place: Place, lease: str, config: Json) -> None:
        self.name = folder.name
        self.valve = Valve(place.s3.endpoint.removeprefix("http://"))
        endpoints = {
            "endpoint": f"http://{self.valve.address}",
            "public_endpoint": place.s3.endpoint,
        }
        failover = {"name": self.name, "lease": lease, "litestream": str(tool("litestream"))}
        storage = place.settings(interval="200ms", **endpoints)
        self.settings: Json = {"storage": storage, "failover": failover} | config
        super().__init__(folder, self.settings)
        self.reserve_ports()

    def reload(self) -> None:
        """Has it read `config` again, and does not wait."""
        (self.folder / "config.yml").write_text(json.dumps(self.config))
        self.process.send(signal.SIGHUP)

    def is_serving(self) -> bool:
        """Do not ask one that is stopped by a signal."""
        with contextlib.suppress(OSError):
            return self.running and self.get("/readyz") == "ok\n"
        return False

    def gauge(self, name: str, token: str = "") -> float | None:
        """buildml_failover_NAME, if it answers. A standby needs no token."""
        with contextlib.suppress(OSError):
            found = re.search(rf"^buildml_failover_{name} (\S+)", self.get("/metrics", token), re.M)
            return float(found[1]) if found else None
        return None

    def wait_for_message(self, words: str, count: int = 1) -> None:
        self.process.wait_for(lambda: self.process.error.count(words) >= count, repr(words))

    def wait_until_ready(self) -> None:
        """Until it is a standby that has caught up."""
        self.process.wait_for(lambda: self.gauge("ready") == 1, f"{self.name} to catch up")


class Pair(Fleet):
    """Servers `a` and `b`, which have the same secrets.key and have not been started.

    `server` is the one that `wait_for_holder` last found.
    """

    def __init__(
        self,
        folder: Path,
        engine: Engine,
        place: Place,
        lease: str = "5s",
        config: Json | None = None,
    ) -> None:
        super().__init__(folder, engine)
        self.place = place
        self.a, self.b = (Member(folder / name, place, lease, config or {}) for name in "ab")
        self.server = self.a
        self.address = f"{self.a.address},{self.b.address}"
        key = secrets.token_hex(32)
        for member in self.a, self.b:
            member.data_dir.mkdir(mode=0o700)
            (member.data_dir / "secrets.key").write_text(key)

    def start(self) -> None:
        """Returns once `a` holds the lease and `b` is ready to take over."""
        self.a.start()
        self.b.launch()
        self.wait_for_holder(self.a)
        self.b.wait_until_ready()

    def other(self, member: Member) -> Member:
        return self.b if member is self.a else self.a

    def lease(self) -> Json:
        found: Json = json.loads(self.place.get("owner"))
        return found

    def wait_for_holder(self, *among: Member) -> Member:
        """Waits until one of `among`, or of both, serves, and has the client use its token."""
        members = among or (self.a, self.b)

        def find() -> Member | None:
            assert any(member.running for member in members), members[0].process.error[-4000:]
            return next((member for member in members if member.is_serving()), None)

        holder = self.server = wait_until(find, "a holder")
        self.ctl.env["BUILDML_SERVER"] = self.address
        self.ctl.env.setdefault("BUILDML_TOKEN", holder.token())
        return holder

    def join_agent(self, name: str = "one", cpus: int = 2) -> Agent:
        agent = self.add_agent(name, cpus=cpus, start=False)
        agent.server_address = self.address
        agent.token_file = Path(shutil.copy(agent.token_file, agent.folder))
        agent.start()
        return agent

    def close(self) -> None:
        with contextlib.ExitStack() as last_first:
            for member in self.a, self.b:
                member.valve.open()
                last_first.callback(member.valve.close)
                last_first.callback(member.ports.close)
            last_first.callback(super().close)
            for member in self.a, self.b:
                if member is not self.server and member.running:
                    member.process.send(signal.SIGCONT)
                    member.stop()
