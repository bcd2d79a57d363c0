"""A small HTTP server on loopback, for the answers that only a hosted service gives."""

import contextlib
import http.server
import threading
from collections.abc import Callable, Iterator, Mapping
from email.message import Message

Reply = tuple[int, Mapping[str, str], bytes]


@contextlib.contextmanager
def stand_in(answer: Callable[[str, Message], Reply]) -> Iterator[str]:
    """Answers GET, HEAD and an empty PUT with `answer(path, headers)`, and gives its HOST:PORT."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, headers, body = answer(self.path, self.headers)
            self.send_response(status)
            for name, value in {"Content-Length": str(len(body)), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def do_HEAD(self) -> None:
            self.do_GET()

        def do_PUT(self) -> None:
            self.do_GET()

        def log_message(self, *_: object) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
