"""A package repository with the upload API, which refuses a name that it has."""

import base64
import contextlib
import email.parser
import email.policy
import hashlib
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import quote, unquote

from harness.ctl import Json

PASSWORD = "stand-in-password"


class Repository(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}
        # Each upload's fields, with the wheel as "content" and its name as "file name".
        self.uploads: list[dict[str, list[bytes]]] = []
        self.gives_hashes = True
        # From a path to where it redirects.
        self.moved: dict[str, str] = {}
        # The Retry-After of each 429 that it will give before it serves a page.
        self.pauses: list[int] = []
        # Called once a file is stored. It gives the status and the reason of the answer.
        self.answer: Callable[[], tuple[int, str]] = lambda: (200, "OK")
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def settings(self, name: str, **more: object) -> Json:
        urls = {"upload_url": f"{self.url}/legacy/", "index_url": f"{self.url}/simple/"}
        return {"name": name, "password": PASSWORD} | urls | more


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Repository

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        # A server with failover resets its connections when it closes them.
        with contextlib.suppress(ConnectionResetError):
            super().handle()

    def _reply(self, status: int, reason: str = "OK", body: bytes = b"") -> None:
        self.send_response(status, reason)
        if self.path in self.server.moved:
            self.send_header("Location", self.server.moved[self.path])
        if status == 429:
            self.send_header("Retry-After", str(self.server.pauses.pop(0)))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        files = self.server.files
        if self.server.pauses:
            return self._reply(429, "Too Many Requests")
        if self.path in self.server.moved:
            return self._reply(301, "Moved")
        if self.path.startswith("/files/"):
            return self._reply(200, body=files[unquote(self.path.removeprefix("/files/"))])
        if self.path != "/simple/tiny-kernels/" or not files:
            return self._reply(404, "Not Found")
        page = ""
        for name, data in files.items():
            digest = f"#sha256={hashlib.sha256(data).hexdigest()}" * self.server.gives_hashes
            page += f'<a href="../../files/{quote(name)}{digest}">{name}</a>'
        return self._reply(200, body=page.encode())

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        if login != f"__token__:{PASSWORD}":
            return self._reply(403, f"Unknown login {login}")
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        form: Any = email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + body)
        fields: dict[str, list[bytes]] = {}
        for part in form.iter_parts():
            field = part.get_param("name", header="content-disposition")
            fields.setdefault(field, []).append(part.get_payload(decode=True))
            if field == "content":
                fields["file name"] = [part.get_filename().encode()]
        self.server.uploads.append(fields)
        name = fields["file name"][0].decode()
        if name in self.server.files:
            return self._reply(400, "File already exists")
        self.server.files[name] = fields["content"][0]
        return self._reply(*self.server.answer())
