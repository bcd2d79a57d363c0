"""A network of a test's own, with no way out."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

from harness.tools import Argument, execute, tool, unavailable

_CLONE_NEWNET = 0x40000000
_OWN = "/proc/thread-self/ns/net"
_LIBC = ctypes.CDLL(None, use_errno=True)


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


class NetworkNamespace:
    """A namespace with no name, which lasts until it is closed and its processes have ended."""

    def __init__(self) -> None:
        if os.geteuid() != 0:
            unavailable("root, to make network namespaces")
        with _coming_back():
            _check(_LIBC.unshare(_CLONE_NEWNET))
            self._fd = os.open(_OWN, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._fd}"
        self.run("ip", "link", "set", "lo", "up")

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
