"""A relay on loopback that can stall transfers part of the way through."""

import contextlib
import math
import socket
import threading


class Valve:
    """Passes connections to `address` on to `target`. It is open at first. Thread-safe."""

    def __init__(self, target: str) -> None:
        host, _, port = target.rpartition(":")
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._changed = threading.Condition()
        self._bytes_left = math.inf
        threading.Thread(target=self._accept, daemon=True).start()

    def shut_after(self, size: float) -> None:
        """Passes that many more bytes, counting both ways and all connections, and then none."""
        with self._changed:
            self._bytes_left = size
            self._changed.notify_all()

    def open(self) -> None:
        self.shut_after(math.inf)

    def is_shut(self) -> bool:
        with self._changed:
            return self._bytes_left < 0

    def close(self) -> None:
        self.open()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # It was closed.
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        with client, socket.create_connection(self._target) as server:
            answers = threading.Thread(target=self._copy, args=(server, client), daemon=True)
            answers.start()
            self._copy(client, server)
            answers.join()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):  # Either end may be killed.
            while data := source.recv(16384):
                with self._changed:
                    self._bytes_left -= len(data)
                    self._changed.wait_for(lambda: self._bytes_left >= 0)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
