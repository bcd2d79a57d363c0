"""A cluster's controller and its Pods played by hand, with no Kubernetes."""

import hashlib
import platform
import queue
import secrets
from collections.abc import Iterable
from typing import Any

from harness.ctl import Json
from harness.fleet import Fleet
from harness.scripted_attempts import code_of, grpc, types_of
from harness.waiting import PATIENCE_SECONDS

CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_reconnect_backoff_ms", 200),
    ("grpc.use_local_subchannel_pool", 1),
)
_FEATURES = ("runs_steps", "caches_compiles", "serves_id_tokens", "asks_for_logins")


def report(order: Any, phase: str, **more: Any) -> Json:
    ids = {"attempt_id": order.attempt_id, "execution_id": order.execution_id}
    return ids | {"phase": f"ATTEMPT_PHASE_{phase}", "grant": order.grant} | more


class Party:
    """The holder of one token, with a connection of its own."""

    def __init__(self, fleet: Fleet, token: str) -> None:
        self.token = token
        self._channel = grpc.insecure_channel(fleet.server.address, CHANNEL_OPTIONS)
        self._outbox: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        self._pending: list[Any] = []

    def call(self, method: str, requests: Iterable[Json], token: str = "") -> Any:
        """Calls "Service/Method", and gives an iterator of its replies."""
        request, reply = types_of(method)
        stub = self._channel.stream_stream(
            f"/buildml.v1.{method}", request.SerializeToString, reply.FromString
        )
        return stub(
            (request(**fields) for fields in requests),
            metadata=[("authorization", f"Bearer {token or self.token}")],
            timeout=10 * PATIENCE_SECONDS if method.endswith("/Attach") else PATIENCE_SECONDS,
            wait_for_ready=True,
        )

    def code(self, method: str, **request: Any) -> str:
        return code_of(self.call(method, [request]))

    def open(self, **first: Any) -> str:
        """Opens a new stream, and gives the name of the code with which it is answered."""
        self.hang_up()
        self._outbox = queue.SimpleQueue()
        self.send(**first)
        self.orders = self.call("AgentService/Attach", iter(self._outbox.get, None))
        try:
            self._pending = [next(self.orders)]
        except grpc.RpcError as error:
            return str(error.code().name)
        return "OK"

    def send(self, **fields: Any) -> None:
        self._outbox.put(fields)

    def next_order(self, kind: str) -> Any:
        """Waits for the next of a kind such as "start" or "forget", and keeps the others."""
        while True:
            for message in self._pending:
                if getattr(message, kind):
                    return getattr(message, kind).pop(0)
            self._pending.append(next(self.orders))

    def hang_up(self) -> None:
        self._outbox.put(None)

    def close(self) -> None:
        self.hang_up()
        self._channel.close()


class ScriptedController(Party):
    """It joins at once, and has `nodes` nodes of 100 CPUs. Close it before the fleet."""

    def __init__(self, fleet: Fleet, name: str = "k8s", nodes: int = 1, joiner: str = "") -> None:
        super().__init__(fleet, secrets.token_hex(32))
        self.hello = {"name": name, "instance_id": name, "protocol_version": 1}
        room = {"millicpus": 100_000, "memory_bytes": 1 << 40, "disk_bytes": 1 << 44}
        listed = [{"name": f"node-{number}", "room": room} for number in range(nodes)]
        group = {"name": "cpu", "arch": platform.machine(), "nodes": listed} | room
        self.host: Json = {"engine": "kubernetes", "cluster": {"groups": [group]}}
        self.host |= dict.fromkeys(_FEATURES, True)
        digest = hashlib.sha256(self.token.encode()).hexdigest()
        join = {"name": name, "instance_id": name, "secret_sha256": digest}
        list(self.call("TokenService/Join", [join], joiner or fleet.server.token("agent")))

    def attach(self, orders: Iterable[Any] = ()) -> str:
        """Reports a running Pod for each of `orders`."""
        return self.open(hello=self.hello, host=self.host, attempts=list(map(running, orders)))

    def take(self) -> Any:
        """Waits for its next order, and reports that the Pod runs."""
        order = self.next_order("start")
        self.send(attempts=[running(order)])
        return order


def running(order: Any) -> Json:
    """What a controller reports of a Pod whose containers run."""
    status = {"name": order.attempt_id, "node": order.grant.pod.preferred_node}
    return report(order, "SETUP", pod=status)


def pod_token(order: Any) -> str:
    return f"{order.pod_credential}.{secrets.token_hex(16)}"


class ScriptedPod(Party):
    """`order` is the controller's."""

    def __init__(self, fleet: Fleet, order: Any) -> None:
        super().__init__(fleet, pod_token(order))

    def attach(self, *reports: Json) -> str:
        return self.open(hello={"protocol_version": 1}, attempts=reports)
