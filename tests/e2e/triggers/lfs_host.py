"""A code host with Git LFS's batch API, and repositories that use the real git-lfs."""

import base64
import json
from pathlib import Path

from code_host import GIT_TOKEN, Answer, Call, GitHost

from harness.ctl import Json
from harness.project import Project
from harness.tools import tool


def with_lfs(path: Path, *patterns: str) -> Project:
    tool("git-lfs")
    project = Project(path)
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", *patterns)
    return project


class LfsHost(GitHost):
    """Also serves the objects that git-lfs has stored in each repository under `root`.

    `storage` is where the batch API sends downloads. `fail_with` is a status for every batch.
    """

    def __init__(self, root: Path) -> None:
        self.fail_with: int | None = None
        super().__init__(root)
        self.storage = self.url

    def downloads(self) -> list[Call]:
        return [call for call in self.calls if "/content/" in call.path]

    def answer(self, method: str, call: Call) -> Answer:
        name, rest = call.path[1:].split("/", 1)
        name = name.removesuffix(".git")
        if rest.startswith("content/") and name not in self.moved:
            if call.headers.get("x-ticket") != "valid":
                return 403, {}, b""
            return 200, {}, self._file(name, rest.removeprefix("content/")).read_bytes()
        if rest != "info/lfs/objects/batch":
            return super().answer(method, call)
        login = base64.b64decode(call.headers.get("authorization", "").removeprefix("Basic "))
        if name.startswith("private") and not login.endswith(f":{GIT_TOKEN}".encode()):
            return 401, {"LFS-Authenticate": "Basic"}, b'{"message": "Credentials needed"}'
        if self.fail_with:
            return self.fail_with, {}, b"{}"
        objects = [self._offer(name, wanted) for wanted in json.loads(call.body)["objects"]]
        headers = {"Content-Type": "application/vnd.git-lfs+json"}
        return 200, headers, json.dumps({"objects": objects}).encode()

    def _file(self, name: str, oid: str) -> Path:
        return self.root / name / ".git/lfs/objects" / oid[:2] / oid[2:4] / oid

    def _offer(self, name: str, wanted: Json) -> Json:
        if not self._file(name, wanted["oid"]).exists():
            return wanted | {"error": {"code": 404, "message": "Object does not exist"}}
        href = f"{self.storage}/{name}/content/{wanted['oid']}"
        return wanted | {"actions": {"download": {"href": href, "header": {"X-Ticket": "valid"}}}}
