"""Artifacts in S3, and a standby that takes over from there."""

import base64
import contextlib
import hashlib
import json
import re
import shutil
import signal
import socket
import sqlite3
import time
import urllib.error
import urllib.parse
import urllib.request

import pytest

from harness.caching import built
from harness.grpcurl import Grpcurl
from harness.process import Process, is_alive
from harness.s3 import role_arn
from harness.scripted_attempts import ScriptedAgent, add_repository, ask
from harness.stand_in import stand_in
from harness.tools import execute, program, tool
from harness.valve import Valve
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only

PART = 5 << 20
# Three parts, no two alike.
NUMBERS = b"".join(b"%d\n" % number for number in range(1, 1600001))
DIGEST = hashlib.sha256(NUMBERS).hexdigest()
KEY = f"sha256/{DIGEST[:2]}/{DIGEST}"
BLOBS = "buildml.v1.BlobService"
MAKE = "jobs: {make: {run: seq 1600000 > n; touch empty, outputs: [n, empty], cache: true}}"


def fetch(url, data=None):
    headers = {"content-type": "application/octet-stream"}
    request = urllib.request.Request(url, data, headers, method="GET" if data is None else "PUT")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return reply.read()


def bytes_through(server):
    counters = re.findall(r"^buildml_artifact_bytes_total\S+ (\S+)", server.metrics(), re.M)
    assert counters
    return sum(map(float, counters))


def restart(fleet, storage, **config):
    fleet.server.kill()
    fleet.server.config = {"storage": storage, **config}
    fleet.server.start()


def buildd(server, *flags, data_dir=None, http="127.0.0.1:0", status=0):
    folder = ["--data-dir", data_dir or server.data_dir, "--config", server.folder / "config.yml"]
    listen = ["--listen", "127.0.0.1:0", "--http-listen", http]
    return execute([program("buildd-ml"), *folder, *listen, *flags], status=status)


def test_bytes_go_straight_to_the_bucket_and_back(fleet, ctl, project, place, tmp_path):
    for name in ("near", "far"):
        fleet.add_agent(name, labels={"at": name})
    old = ctl.run(project.pipeline("jobs: {old: {run: echo old > old, outputs: [old]}}"))
    restart(fleet, place.settings(part_size="5Mi"))

    file = project.pipeline(f"""
        jobs:
          make:
            runs_on: {{labels: {{at: near}}}}
            run: seq 1600000 > n; touch empty
            outputs: [n, empty]
            cache: true
          take:
            needs: [make]
            runs_on: {{labels: {{at: far}}}}
            run: sha256sum "$BUILDML_INPUTS/make/n" | grep {DIGEST}
        """)
    out = tmp_path / "out"
    out.mkdir()
    (out / f".{DIGEST}.part").write_bytes(NUMBERS[:1000])
    run = ctl.run(file, "-o", out)
    assert (out / "n").read_bytes() == NUMBERS == place.get(KEY)
    assert (out / "empty").read_bytes() == b""
    assert bytes_through(fleet.server) == 0
    assert not list(fleet.server.data_dir.rglob(DIGEST))
    ctl("get", old.id, "-o", out)
    assert (out / "old").read_text() == "old\n"

    place.put(KEY, NUMBERS.replace(b"77", b"88"))
    assert "damaged" in ctl("get", run.id, "-o", tmp_path / "bad", status=3).error
    assert not (tmp_path / "bad/n").exists()
    assert KEY not in place.list()
    assert "make" in built(ctl.run(file))
    assert ctl.json("admin", "check")["artifacts"] == 3

    fleet.server.stop()
    fleet.server.config["retention"] = {"max_size": "1B"}
    fleet.server.start()
    ctl("cache", "prune")
    assert place.list() == ["owner"]


def test_a_full_disk_removes_nothing_from_the_bucket(fleet, agent, ctl, project, place):
    def build(word):
        jobs = {"make": {"run": f"echo {word} | tee out", "outputs": ["out"]}}
        return ctl.run(project.pipeline("jobs: " + json.dumps(jobs))).id

    on_disk = build("disk")
    restart(fleet, place.settings())
    in_bucket = build("bucket")
    (stored,) = place.list("sha256/")

    fleet.server.stop()
    fleet.server.config["retention"] = {"min_free": "50P"}
    fleet.server.start()
    assert ctl.json("cache", "prune")["expired"] == 1
    assert [ctl.show(run).job("make")["expired"] for run in (on_disk, in_bucket)] == [True, False]
    assert place.get(stored) == b"bucket\n"


def test_an_upload_resumes_is_verified_and_overwrites_nothing(make_fleet, project, place, tmp_path):
    fleet = make_fleet({"storage": place.settings(part_size="5Mi")})
    api = Grpcurl(fleet.server.address, fleet.server.token(), tmp_path)
    blob = {"sha256": DIGEST, "size": len(NUMBERS)}
    first, *others = api.call(f"{BLOBS}/PrepareUpload", blob).message["parts"]
    with pytest.raises(urllib.error.URLError):
        fetch(first["url"], b"not the size that was signed")
    fetch(first["url"], bytes(PART))
    assert api.call(f"{BLOBS}/FinishUpload", blob).code == "ABORTED"

    fleet.server.kill()
    fleet.server.start()
    rest = api.call(f"{BLOBS}/PrepareUpload", blob).message["parts"]
    assert [part["offset"] for part in rest] == [part["offset"] for part in others]
    for part in rest:
        fetch(part["url"], NUMBERS[int(part["offset"]) :][:PART])
    assert not api.call(f"{BLOBS}/StatBlob", {"sha256": DIGEST}).message["stored"]
    assert api.call(f"{BLOBS}/FinishUpload", blob).code == "DATA_LOSS"
    assert place.list() == ["owner"]

    first, *_ = api.call(f"{BLOBS}/PrepareUpload", blob).message["parts"]
    fetch(first["url"], NUMBERS[:PART])
    fleet.add_agent()
    fleet.ctl.run(project.pipeline(MAKE))
    with contextlib.suppress(OSError):
        fetch(first["url"], bytes(PART))
    assert api.call(f"{BLOBS}/PrepareUpload", blob).message["parts"] == []
    assert api.call(f"{BLOBS}/FinishUpload", blob).code == "OK"
    url = api.call(f"{BLOBS}/DownloadBlob", {"sha256": DIGEST, "accept_url": True}).message["url"]
    with pytest.raises(urllib.error.URLError):
        fetch(url, b"a URL for reading")
    assert fetch(url) == NUMBERS


def test_a_bucket_out_of_reach_loses_nothing(make_fleet, project, place, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        fleet = make_fleet({"storage": place.settings(public_endpoint=nowhere, part_size="5Mi")})
        agent = fleet.add_agent()
        file = project.pipeline(MAKE)
        fleet.ctl.run(file, "-o", tmp_path / "out")
        assert (tmp_path / "out/n").read_bytes() == NUMBERS == place.get(KEY)
        assert bytes_through(fleet.server) == pytest.approx(2 * len(NUMBERS))

        restart(fleet, place.settings(endpoint=nowhere))
        assert (
            "cannot use the bucket"
            in buildd(fleet.server, data_dir=tmp_path / "new", status=1).error
        )
        assert built(fleet.ctl.run(file)) == set()
        said = len(agent.process.error)
        run = fleet.ctl.start(project.pipeline("jobs: {late: {run: echo 1 > a, outputs: [a]}}"))
        agent.process.wait_for(lambda: "s3://" in agent.process.error[said:], "the upload to wait")
    restart(fleet, place.settings())
    assert len(fleet.ctl.wait(run).job("late")["attempts"]) == 1


def test_small_files_reach_the_bucket_and_a_silent_one_holds_no_cancelled_job(
    make_fleet, project, place, tmp_path
):
    with contextlib.closing(Valve(place.s3.endpoint.removeprefix("http://"))) as valve:
        fleet = make_fleet({"storage": place.settings(endpoint=f"http://{valve.address}")})
        ctl, agent = fleet.ctl, fleet.add_agent()
        file = project.pipeline("""
            jobs:
              first: {run: "mkdir o; for i in $(seq 20); do echo $i > o/$i; done", outputs: [o]}
            """)
        ctl.run(file, "-o", tmp_path / "out")
        digest = hashlib.sha256(b"20\n").hexdigest()
        stored = place.get(f"sha256/{digest[:2]}/{digest}")
        assert (tmp_path / "out/o/20").read_bytes() == stored == b"20\n"

        valve.shut_after(0)
        file = project.pipeline("""
            jobs:
              one: {run: echo one > o, outputs: [o]}
              many: {run: "mkdir o; for i in $(seq 20); do echo x$i > o/$i; done", outputs: [o]}
            """)
        run = ctl.start(file)
        for job in "one", "many":
            ctl.wait_for_job(run, job, "running")
            wait_until(
                lambda job=job: ctl.show(run).attempt(job)["phase"] == "uploading", "the upload"
            )
        ctl("cancel", run)
        assert set(ctl.wait(run, status=1).states.values()) == {"cancelled"}
        assert "will be retried" not in agent.process.error
        valve.open()
        fleet.server.stop()


def test_a_bucket_that_refuses_or_is_missing_gives_no_hit(make_fleet, project, place):
    fleet = make_fleet({"storage": place.settings()})
    fleet.add_agent()
    file = project.pipeline("jobs: {make: {run: echo 1 > a, outputs: [a], cache: true}}")
    fleet.ctl.run(file)
    trouble = []

    def bucket(path, _):
        if trouble and ("/sha256/" in path or "/verified/" in path):
            return trouble[0], {}, b"<Error><Code>%s</Code></Error>" % trouble[1]
        return 503, {}, b""

    with stand_in(bucket) as address:
        restart(fleet, place.settings(endpoint=f"http://{address}"))
        for trouble[:] in (403, b"AccessDenied"), (404, b"NoSuchBucket"):
            job = fleet.ctl.run(file, status=1).job("make")
            assert "cannot read its cached file a" in job["reason"]
            assert f"HTTP {trouble[0]}" in job["reason"]
    restart(fleet, place.settings())
    assert built(fleet.ctl.run(file)) == set()


def session_settings(place, **web_identity):
    """The `storage` map of a server that signs in with a token."""
    settings = place.settings(part_size="5Mi", signed_urls=True)["s3"]
    del settings["access_key_id"], settings["secret_access_key_file"]
    return {"s3": settings | {"web_identity": {"role_arn": role_arn("server"), **web_identity}}}


def test_a_server_with_no_secret_outlasts_its_sessions(make_fleet, project, place, tmp_path):
    s3, fleet = place.s3, make_fleet()
    ctl, server, site = fleet.ctl, fleet.server, place.s3.make_place()
    url = f"s3://{site.bucket}/{site.prefix}"
    bucket = {"prefix": url, "options": {"provider": "Other", "endpoint": s3.endpoint}}
    bucket["web_identity"] = {"role_arn": role_arn("server")}
    with contextlib.closing(Valve(s3.endpoint.removeprefix("http://"))) as valve:
        storage = session_settings(place)
        storage["s3"] |= {"public_endpoint": f"http://{valve.address}", "replicate": True}
        # The first claim of the bucket needs STS to fetch the keys of a server that is starting.
        server.stop()
        server.http_address = s3.issuer_address
        server.config = {
            "identity": {"issuer": s3.issuer, "token_lifetime": "6s"},
            "storage": storage,
            "publishing": {"buckets": [bucket]},
        }
        server.start()
        agent = fleet.add_agent()
        valve.shut_after(PART)
        # Four parts go at once, so the URL of the fifth expires before it is used.
        jobs = {"make": {"run": "seq 1600000 > half; cat half half > n", "outputs": ["n"]}}
        jobs["send"] = {"needs": ["make"], "publish": {"bucket": url, "files": ["make/n"]}}
        run = ctl.start(project.pipeline("jobs: " + json.dumps(jobs)), "--publish")
        wait_until(valve.is_shut, "the upload to stall")
        api = Grpcurl(server.address, server.token(), tmp_path)
        signed = api.call(f"{BLOBS}/PrepareUpload", {"sha256": DIGEST, "size": len(NUMBERS)})
        query = urllib.parse.parse_qs(signed.message["parts"][0]["url"].partition("?")[2])
        assert int(query["X-Amz-Expires"][0]) < 6
        session = query["X-Amz-Security-Token"][0]
        claims = json.loads(base64.urlsafe_b64decode(session.split(".")[1] + "=="))
        wait_until(lambda: time.time() > claims["exp"], "the upload's session to expire")
        valve.open()
        assert len(ctl.wait(run).job("make")["attempts"]) == 1
        ctl("get", run, "-o", tmp_path / "out")
        assert (tmp_path / "out/n").read_bytes() == NUMBERS * 2 == site.get("n")
        assert "the bucket answered HTTP 403" in agent.process.error
        assert place.list("files/")
        assert session not in server.process.error

        server.stop()
    new = tmp_path / "new"
    server.config["storage"] = session_settings(place, audience="another")
    (server.folder / "config.yml").write_text(json.dumps(server.config))
    refusal = buildd(server, data_dir=new, http=s3.issuer_address, status=1).error
    assert re.search("no session of .*role/server from STS at .*it refuses.*audience", refusal)


def test_a_bucket_has_one_server(make_fleet, project, place, tmp_path):
    fleet = make_fleet({"storage": place.settings()})
    fleet.add_agent()
    run = fleet.ctl.run(project.pipeline(MAKE))
    backup, restored = tmp_path / "backup", tmp_path / "restored"
    fleet.ctl("admin", "backup", tmp_path / "whole")
    assert (tmp_path / "whole/data/blobs" / KEY).read_bytes() == NUMBERS
    fleet.ctl("admin", "backup", backup, "--skip-bucket")
    assert not list(backup.rglob(DIGEST))
    fleet.ctl("admin", "restore", backup, "--data-dir", restored)
    assert "--take-over" in buildd(fleet.server, data_dir=restored, status=1).error

    buildd(fleet.server, "--take-over", data_dir=restored)
    assert "has taken over" in fleet.server.process.wait().error
    assert "belongs to another" in buildd(fleet.server, status=1).error
    fleet.server.data_dir = restored
    fleet.start()
    # Nothing says which of the bucket's files were published after the backup.
    assert DIGEST in fleet.ctl.json("admin", "check")["set_aside"]
    fleet.ctl("get", run.id, "-o", tmp_path / "out")
    assert (tmp_path / "out/n").read_bytes() == NUMBERS


class Litestream:
    def __init__(self, database, place, folder):
        self._database = database
        # Litestream 0.5 fails when this is set, and plain HTTP has no use for it.
        self._env = place.s3.env | {"AWS_CA_BUNDLE": ""}
        self._config = folder / "litestream.yml"
        replica = {
            "type": "s3",
            "endpoint": place.s3.endpoint,
            "region": self._env["AWS_REGION"],
            "bucket": place.bucket,
            "path": f"{place.prefix}/database",
            "force-path-style": True,
            "sync-interval": "100ms",
        }
        self._config.write_text(json.dumps({"dbs": [{"path": str(database), "replica": replica}]}))
        command = [tool("litestream"), "replicate", "-config", self._config]
        self.process = Process(command, folder / "litestream/log", self._env)

    def restore(self, to, status=0):
        command = [tool("litestream"), "restore", "-config", self._config, "-o", to, self._database]
        return execute(command, env=self._env, status=status).status == 0

    def has_caught_up(self, scratch):
        def executions(path):
            with contextlib.closing(sqlite3.connect(path)) as database:
                return database.execute("SELECT * FROM executions").fetchall()

        scratch.unlink(missing_ok=True)
        return self.restore(scratch, None) and executions(scratch) == executions(self._database)


def test_a_running_build_survives_a_takeover(fleet, agent, ctl, project, place, gate, tmp_path):
    ctl("secret", "set", "WORD", stdin=b"open sesame")
    project.write("source.txt", "the source\n")
    early = project.pipeline("""
        jobs: {early: {run: echo early | tee e, outputs: [e], sources: [], cache: true}}
        """)
    before = ctl.run(early)
    identity = {"issuer": "https://ci.example"}
    restart(fleet, place.settings(replicate=True, interval="100ms"), identity=identity)
    primary = fleet.server.data_dir
    litestream = Litestream(primary / "buildml.db", place, tmp_path)
    try:
        long = f"""
            jobs:
              long: {{run: 'echo one; {gate.wait}; echo two | tee made', outputs: [made]}}
              then:
                needs: [long]
                secrets: [WORD]
                run: cat source.txt "$BUILDML_INPUTS/long/made"; test "$WORD" = "open sesame"
            """
        survivor = ctl.start(project.pipeline(long, "long"))
        ctl.wait_for_log(survivor, "long", "one")
        quick = ctl.run(project.pipeline("jobs: {quick: {run: echo quick}}", "quick"))
        litestream.process.wait_for(lambda: litestream.has_caught_up(tmp_path / "db"), "a copy")
        refs = [ref for ref in primary.glob("git/*/refs/**/*") if ref.is_file()]
        wanted = {f"files/{file.relative_to(primary)}" for file in refs}
        wanted |= {f"files/{log.relative_to(primary)}" for log in primary.glob("logs/*/*")}
        unfinished = ctl.show(survivor).attempt("long")["id"]
        wanted = {key for key in wanted if unfinished not in key}
        wanted.add("files/recovery.db")
        wait_until(lambda: wanted <= set(place.list()) and place.list("verified/"), "the files")
    finally:
        litestream.process.stop(signal.SIGKILL)
    assert fleet.server.token().encode() not in place.get("files/admin.token")

    # The replica never hears of this one.
    pid_file = tmp_path / "pid"
    late = f"jobs: {{late: {{run: 'echo $$ > {pid_file}; echo started; sleep 300'}}}}"
    lost_run = ctl.start(project.pipeline(late, "late"))
    ctl.wait_for_log(lost_run, "late", "started")
    cosign_key = ctl("provenance", "key", "--cosign", "--repo", "app").text
    # Nor of this, which only the bucket's recovery.db has.
    issuer_key = ctl.json("identity", "revoke", "--all")["keys"][0]["id"]
    wait_until(lambda: issuer_key.encode() in place.get("files/recovery.db"), "the new key's copy")
    fleet.server.kill()

    standby = fleet.server.data_dir = tmp_path / "standby"
    standby.mkdir()
    litestream.restore(standby / "buildml.db")
    (standby / "secrets.key").write_text("0" * 64)
    assert "is not the key that" in buildd(fleet.server, "--take-over", status=1).error
    shutil.copy(primary / "secrets.key", standby)
    buildd(fleet.server, "--take-over")
    fleet.server.start()
    assert ctl("provenance", "key", "--cosign", "--repo", "app").text == cosign_key
    assert [key["id"] for key in ctl.json("identity", "show")["keys"]] == [issuer_key]

    wait_until(lambda: not is_alive(int(pid_file.read_text())), "the unknown job to be stopped")
    gate.open()
    assert len(ctl.wait(survivor).job("long")["attempts"]) == 1
    assert ctl.log(survivor, "long") == "one\ntwo\n"
    assert ctl.log(survivor, "then").endswith("\nthe source\ntwo\n")
    assert ctl.log(quick.id, "quick") == "quick\n"
    assert ctl.log(before.id, "early") == "early\n"
    again = ctl.run(early, "-o", tmp_path / "out")
    assert built(again) == set()
    assert again.id >= lost_run + 1000
    assert (tmp_path / "out/e").read_text() == "early\n"
    ctl("admin", "check")
    assert "belongs to another" in buildd(fleet.server, data_dir=primary, status=1).error


def test_a_reload_with_a_bucket_that_refuses_keeps_the_old_settings(make_fleet, place):
    server = make_fleet({}).server
    settings = {"storage": place.settings(access_key_id="unknown")}
    (server.folder / "config.yml").write_text(json.dumps(settings))
    server.process.send(signal.SIGHUP)
    refusal = "keeping the old settings: cannot use the bucket"
    server.process.wait_for(lambda: refusal in server.process.error, "the reload to fail")
    assert server.get("/healthz") == "ok\n"


def test_a_new_data_folder_finds_and_evicts_the_compiler_caches_entries(make_fleet, project, place):
    settings = {"storage": place.settings(part_size="5M")}
    first = make_fleet(settings)
    add_repository(first, project)
    with contextlib.closing(ScriptedAgent(first)) as agent:
        main = agent.start()
        bodies = [("large", NUMBERS), ("small", b"old"), ("small", b"new"), ("empty", b"")]
        for name, body in [*bodies, ("damaged", b"right!"), ("deleted", b"deleted")]:
            assert main.ask("PUT", f"ccache/{name}", body)[0] == 201
        wait_until(lambda: len(place.list("compile/")) == 5, "the replaced object to be deleted")
        assert not list(first.server.data_dir.glob("compile/*/*"))
        by_size = {int(key.split(".")[2]): key for key in place.list("compile/")}
        place.put(by_size[len("right!")], b"wrong!")
        place.delete(by_size[len("deleted")])
        assert [main.ask("GET", f"ccache/{name}")[0] for name in ("damaged", "deleted")] == [
            404
        ] * 2
        wait_until(lambda: len(place.list("compile/")) == 3, "the damaged object to be deleted")
        first.ctl("admin", "check")
    first.server.stop()

    place.delete("owner")
    second = make_fleet(settings)
    for name, body in dict(bodies).items():
        assert ask(second, "GET", f"/cache/demo/ccache/{name}", second.server.token()) == (
            200,
            body,
        )
    # The new database does not know the repository, so one that takes its name is another.
    add_repository(second, project)
    assert ask(second, "GET", "/cache/demo/ccache/small", second.server.token())[0] == 404
    wait_until(lambda: not place.list("compile/"), "the objects to be deleted")
