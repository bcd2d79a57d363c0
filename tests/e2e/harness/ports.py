"""Loopback ports that nothing else on the machine can be given."""

import socket


class Ports:
    """Keeps each port until `close`, also while no program listens on it.

    The port is bound and never listened on. So connections to it are refused, the kernel gives it
    to nobody who asks for a free one, and a program that names it and sets SO_REUSEADDR gets it.
    """

    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def reserve(self, host: str = "127.0.0.1") -> int:
        held = socket.socket()
        self._held.append(held)
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind((host, 0))
        return int(held.getsockname()[1])

    def close(self) -> None:
        while self._held:
            self._held.pop().close()
