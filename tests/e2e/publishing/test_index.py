"""The server's own indexes, with real pip and uv."""

import hashlib
import json
import zipfile
from io import BytesIO
from urllib.parse import urljoin

import pytest
from publishing_kit import fetch, install, publications, refusal, stage, wheel

from harness.project import Project

pytestmark = pytest.mark.host_jobs_only

JSON_PAGE = "application/vnd.pypi.simple.v1+json"
NIGHTLY = {"index": "nightly/cu128"}


def names(ctl, index):
    return [file["file_name"] for file in ctl.json("index", "show", index)]


def test_a_wheel_goes_from_a_run_to_pip_and_uv(fleet, agent, ctl, project):
    token = fleet.server.token()
    origin = f"http://{fleet.server.http_address}"
    root = f"{origin}/whl/nightly/cu128/"
    private = root.replace("//", f"//__token__:{token}@")
    ((name, data),) = wheel("1.0+cu128").items()
    file = stage(project, NIGHTLY, {name: data})

    assert "dry run: not written" in ctl("run", file).text
    assert ctl.json("index", "ls") == []
    (published,) = publications(ctl.run(file, "--publish"))
    assert (published["existed"], published["dry_run"]) == (False, False)
    assert install("pip", private, "tiny.kernels==1.0+cu128") == "1.0+cu128"

    page = fetch(f"{root}tiny-kernels/", token, Accept=JSON_PAGE)
    (listed,) = json.loads(page.body)["files"]
    url = urljoin(f"{root}tiny-kernels/", listed["url"])
    assert url == origin + published["location"]
    assert listed["hashes"] == {"sha256": hashlib.sha256(data).hexdigest()}
    assert (listed["size"], listed["requires-python"]) == (len(data), ">=3.8,<4")
    metadata = zipfile.ZipFile(BytesIO(data)).read("tiny_kernels-1.0+cu128.dist-info/METADATA")
    assert fetch(f"{url}.metadata", token).body == metadata
    assert listed["core-metadata"] == {"sha256": hashlib.sha256(metadata).hexdigest()}
    part = fetch(url, token, Range="bytes=-20")
    assert (part.status, part.body) == (206, data[-20:])
    assert part.headers["Cache-Control"] == "private, max-age=31536000, immutable"
    assert fetch(url, token, "HEAD").headers["Content-Length"] == str(len(data))
    unchanged = {"Accept": JSON_PAGE, "If_None_Match": page.headers["ETag"]}
    assert fetch(f"{root}tiny-kernels/", token, **unchanged).status == 304
    assert fetch(f"{root}Tiny_Kernels/", token).headers["Location"] == "../tiny-kernels/"
    assert b'href="tiny-kernels/"' in fetch(root, token).body
    for address in (root, f"{root}tiny-kernels/", url, f"{url}.metadata", f"{origin}/whl/none/"):
        assert {fetch(address).status, fetch(address, "wrong").status} == {401}

    ctl.run(stage(project, NIGHTLY, wheel("2.0+cu128")), "--publish")
    assert install("uv", private) == "2.0+cu128"
    ctl("index", "yank", "nightly/cu128", "tiny-kernels==2.0", "--reason", "too <slow>")
    assert fetch(f"{root}tiny-kernels/", token, **unchanged).status == 200
    assert install("uv", private) == "1.0+cu128"
    assert "yanked: too <slow>" in ctl("index", "show", "nightly/cu128").text
    ctl("index", "unyank", "nightly/cu128", "tiny-kernels==2.0")

    promote = ("index", "promote", "nightly/cu128", "nightly", name)
    assert 'no index named "nightly"' in ctl(*promote, status=2).error
    ctl("index", "create", "nightly")
    ctl(*promote)
    assert "not yanked, in: nightly\n" in ctl("index", "yank", "nightly/cu128", name).text
    ctl("index", "public", "nightly")
    assert "pruned 1 file" in ctl("index", "keep", "nightly/cu128", 1).text
    assert fetch(url, token).status == 404
    assert fetch(f"{origin}/whl/nightly/other/").status == 404

    # A published file outlasts the build that made it.
    fleet.server.stop()
    fleet.server.config = {"retention": {"max_age": "1ms"}}
    fleet.server.start()
    assert ctl.json("cache", "prune")["expired"] > 0
    assert install("uv", f"{origin}/whl/nightly/") == "1.0+cu128"

    assert f"only nightly serves {name}" in ctl("index", "remove", "nightly", status=2).error
    assert "served 1 file" in ctl("index", "remove", "nightly", "--force").text
    assert [index["name"] for index in ctl.json("index", "ls")] == ["nightly/cu128"]
    for path in ("", "tiny-kernels/", f"tiny-kernels/{name}"):
        assert fetch(f"{origin}/whl/nightly/{path}", token).status == 404
        assert fetch(f"{origin}/whl/nightly/{path}").status == 401


def test_a_run_is_published_whole_and_names_never_change(agent, ctl, project, gate):
    both = wheel("1", "linux_aarch64"), wheel("1", "linux_x86_64")
    file = stage(project, NIGHTLY, *both, script="test $CELL = 0")
    ctl.run(file, "--publish", status=1)
    assert ctl.json("index", "ls") == []

    file = stage(project, NIGHTLY, *both, script=f"test $CELL = 0 || {{ {gate.wait}; }}")
    run = ctl.start(file, "--publish")
    ctl.wait_for_job(run, "build[cell=0]", "succeeded")
    assert ctl.json("index", "ls") == []
    gate.open()
    ctl.wait(run)
    assert names(ctl, "nightly/cu128") == [*both[0], *both[1]]
    assert [one["existed"] for one in publications(ctl.run(file, "--publish"))] == [True, True]

    file = stage(project, NIGHTLY, wheel("2"), wheel("1", "linux_x86_64", "changed = 1"))
    assert "with different bytes" in refusal(ctl, file, "--publish")
    file = stage(project, NIGHTLY, wheel("2"), wheel("2", code="changed = 1"))
    assert "two different files" in refusal(ctl, file, "--publish")
    file = stage(project, NIGHTLY, wheel("2"), wheel("3", lie=True))
    assert "tiny_kernels-3-py3-none-any.whl: " in refusal(
        ctl, file, "--publish", kind="wheel_check"
    )
    assert names(ctl, "nightly/cu128") == [*both[0], *both[1]]


def test_repositories_keep_to_their_own(fleet, agent, ctl, tmp_path):
    runs = {}
    for version, name in enumerate(("ours", "theirs"), 1):
        project = Project(tmp_path / name)
        stage(project, NIGHTLY, wheel(str(version)))
        ctl("repo", "add", name, project.path, "--protect", "main")
        runs[name] = (".buildml/ci.yml", "--repo", name, "--ref", "main")
    token = ctl.json("token", "create", "reader", "--role", "read", "--repo", "theirs")["secret"]
    as_reader = {"BUILDML_TOKEN": token}
    page = f"http://{fleet.server.http_address}/whl/nightly/cu128/tiny-kernels/"

    ctl.run(*runs["ours"])
    assert "index allow nightly/cu128 theirs" in refusal(ctl, *runs["theirs"])
    assert fetch(page, token).status == 404
    assert "nightly" not in ctl("index", "ls", env=as_reader).text

    ctl("index", "allow", "nightly/cu128", "theirs", env=as_reader, status=3)
    ctl("index", "allow", "nightly/cu128", "theirs")
    ctl.run(*runs["theirs"])
    ours, theirs = names(ctl, "nightly/cu128")
    shown = ctl("index", "show", "nightly/cu128", env=as_reader).text
    for text in (shown, fetch(page, token).body.decode()):
        assert (ours in text, theirs in text) == (False, True)
    assert [fetch(page + name, token).status for name in (ours, theirs)] == [404, 200]


def test_a_branch_fills_only_an_index_that_is_open_to_it(agent, ctl, project):
    file = stage(project, NIGHTLY, wheel("1"))
    ctl("repo", "add", "demo", project.path, "--grant=publish=all", "--grant=host_jobs=all")
    token = ctl.json("token", "create", "dev", "--role", "submit")["secret"]

    def as_developer(*flags, status=0):
        return ctl("run", file, *flags, env={"BUILDML_TOKEN": token}, status=status).text

    assert "dry run: not written" in as_developer()
    as_developer("--publish", status=1)
    assert ctl.json("index", "ls") == []
    ctl("index", "create", "nightly/cu128", "--repo", "demo", "--unprotected")
    ctl("index", "protect", "nightly/cu128")
    as_developer("--publish", status=1)
    ctl("index", "unprotect", "nightly/cu128")
    as_developer("--publish")
    assert names(ctl, "nightly/cu128") == [*wheel("1")]
