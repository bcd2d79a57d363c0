"""Two private network namespaces with a cable between them, which nftables can cut."""

import contextlib
import ctypes
import json
import os
from collections.abc import Iterator

from harness.fleet import Server
from harness.tools import Argument, execute, tool, unavailable

_CLONE_NEWNET = 0x40000000
_OWN = "/proc/thread-self/ns/net"
_LIBC = ctypes.CDLL(None, use_errno=True)

NEAR_ADDRESS = "192.0.2.1"
_FAR_ADDRESS = "192.0.2.2"

# Packets are dropped as they arrive, so their sender learns nothing, as on a real network.
_RULES = """
table inet cable {
  counter arrived { }
  chain faults { }
  chain input {
    type filter hook input priority 0
    iifname "cable" jump faults
    iifname "cable" counter name arrived
  }
}
"""


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def _coming_back() -> Iterator[None]:
    home = os.open(_OWN, os.O_RDONLY)
    try:
        yield
    finally:
        _check(_LIBC.setns(home, _CLONE_NEWNET))
        os.close(home)


class Side:
    """A namespace with no name, which lasts until it is closed and its processes have ended."""

    def __init__(self) -> None:
        with _coming_back():
            _check(_LIBC.unshare(_CLONE_NEWNET))
            self._fd = os.open(_OWN, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._fd}"
        self.run("ip", "link", "set", "lo", "up")
        self.run("nft", "-f", "-", stdin=_RULES)

    def close(self) -> None:
        os.close(self._fd)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Programs that this thread starts meanwhile live in the namespace."""
        with _coming_back():
            _check(_LIBC.setns(self._fd, _CLONE_NEWNET))
            yield

    def run(self, program: str, *arguments: Argument, stdin: str = "") -> str:
        with self.entered():
            return execute([tool(program), *arguments], stdin=stdin.encode()).text

    def drop(self, condition: str = "") -> None:
        """Loses the arriving packets that meet an nftables condition; by default all."""
        self.run("nft", f"add rule inet cable faults {condition} drop")

    def heal(self) -> None:
        self.run("nft", "flush chain inet cable faults")

    @property
    def arrived(self) -> int:
        """The bytes that came over the cable and were let in."""
        listed = json.loads(self.run("nft", "--json", "list counter inet cable arrived"))
        return int(listed["nftables"][-1]["counter"]["bytes"])


class Network:
    """The server is on the near side."""

    def __init__(self) -> None:
        if os.geteuid() != 0:
            unavailable("root, to make network namespaces")
        self.near, self.far = Side(), Side()
        peer = ["peer", "name", "cable", "netns", self.far.path]
        self.near.run("ip", "link", "add", "name", "cable", "type", "veth", *peer)
        for side, address in ((self.near, NEAR_ADDRESS), (self.far, _FAR_ADDRESS)):
            side.run("ip", "address", "add", f"{address}/24", "dev", "cable")
            side.run("ip", "link", "set", "cable", "up")

    def close(self) -> None:
        self.near.close()
        self.far.close()

    def cut(self) -> None:
        self.near.drop()
        self.far.drop()

    def heal(self) -> None:
        self.near.heal()
        self.far.heal()

    def strand_connections(self) -> None:
        """Loses every packet of the connections that are open now, and lets new ones be made."""
        for line in self.far.run("ss", "-Htn", "state", "established").splitlines():
            port = line.split()[2].rpartition(":")[2]
            self.near.drop(f"tcp sport {port}")
            self.far.drop(f"tcp dport {port}")


class PinnedServer(Server):
    """It listens on the cable, and so speaks TLS. Its `address` has its certificate's pin."""

    def start(self) -> None:
        self.address = f"{NEAR_ADDRESS}:{self.address.partition('@')[0].rpartition(':')[2]}"
        super().start()
        pin = json.loads((self.data_dir / "endpoints.json").read_text())["grpc_pin"]
        self.address += f"@{pin}"
