"""Two private network namespaces with a cable between them, which nftables can cut."""

import json

from harness.fleet import Server
from harness.network_namespace import NetworkNamespace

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


class Side(NetworkNamespace):
    """One end of the cable."""

    def __init__(self) -> None:
        super().__init__()
        self.run("nft", "-f", "-", stdin=_RULES)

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
