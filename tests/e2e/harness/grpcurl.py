"""The API as a third party's client sees it."""

import json
from dataclasses import dataclass
from pathlib import Path

from harness.ctl import Json
from harness.tools import Argument, Output, execute, tool
from harness.waiting import PATIENCE_SECONDS

# In the order of their numbers.
_CODES = (
    *("OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND"),
    *("ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"),
    *("ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"),
    "UNAUTHENTICATED",
)
# grpcurl exits with this plus the call's code.
_FIRST_CODE_STATUS = 64


@dataclass(frozen=True)
class Reply:
    code: str
    messages: list[Json]
    error: str

    @property
    def message(self) -> Json:
        """The one message of a call that must have succeeded."""
        assert self.code == "OK", self.error
        (message,) = self.messages
        return message


class Grpcurl:
    """Learns the API by reflection with `token`, which calls then carry by default."""

    def __init__(self, address: str, token: str, folder: Path) -> None:
        self._address = address
        self._token = token
        self._protoset = folder / "api.protoset"
        self.services = self.reflect(token, "list").text.split()
        listing: list[Argument] = ["-protoset-out", self._protoset, address, "describe"]
        self._execute(token, listing, status=0)

    def _execute(
        self, token: str, arguments: list[Argument], status: int | None, stdin: bytes = b""
    ) -> Output:
        header = ["-H", f"authorization: Bearer {token}"] if token else []
        patience = f"-connect-timeout={PATIENCE_SECONDS:g}"
        command: list[Argument] = [tool("grpcurl"), "-plaintext", patience, *header]
        return execute([*command, *arguments], status=status, stdin=stdin)

    def reflect(self, token: str, *arguments: str, status: int | None = 0) -> Output:
        return self._execute(token, [self._address, *arguments], status)

    def methods(self, service: str) -> list[str]:
        return self.reflect(self._token, "list", service).text.split()

    def all_methods(self) -> list[str]:
        """Each as "package.Service/Method"."""
        return [
            "/".join(method.rsplit(".", 1))
            for service in self.services
            for method in self.methods(service)
        ]

    def call(self, method: str, *requests: Json, token: str | None = None) -> Reply:
        """Fields keep their names in the protos. An empty `token` sends no header."""
        output = self._execute(
            self._token if token is None else token,
            ["-protoset", self._protoset, "-emit-defaults", "-d", "@", self._address, method],
            status=None,
            stdin="\n".join(json.dumps(request) for request in requests).encode(),
        )
        assert output.status == 0 or output.status > _FIRST_CODE_STATUS, output.error
        messages = []
        rest = output.text.strip()
        while rest:
            message, end = json.JSONDecoder().raw_decode(rest)
            messages.append(message)
            rest = rest[end:].lstrip()
        return Reply(_CODES[output.status % _FIRST_CODE_STATUS], messages, output.error)
