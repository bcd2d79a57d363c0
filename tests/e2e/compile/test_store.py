"""The server's compiler cache, as an agent, a job's tools and a laptop reach it."""

import base64
import contextlib
import hashlib
import http.client
import json
import random
import re
import tempfile

import pytest

from harness.scripted_attempts import ScriptedAgent, add_repository, ask, code_of
from harness.tools import CACHE, execute, tool, unavailable
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only

KEY = "a" * 64
UNIT = f"units/{KEY}"
LARGE = random.Random(1).randbytes(3 << 20)
SCCACHE = CACHE / "sccache/bin/sccache"


@pytest.fixture
def fleet(make_fleet):
    return make_fleet({"compile_cache": {"max_size": "40M"}})


@pytest.fixture
def scripted(fleet, project):
    add_repository(fleet, project)
    with contextlib.closing(ScriptedAgent(fleet)) as agent:
        yield agent


def read_token(ctl, name, *flags):
    return ctl.json("token", "create", name, "--role", "read", *flags)["secret"]


def metric(fleet, series):
    pattern = f"^buildml_compile_store_{re.escape(series)} (.*)$"
    return float(re.search(pattern, fleet.server.metrics(), re.MULTILINE)[1])


def stored_files(fleet):
    return list(fleet.server.data_dir.glob("compile/entries/*/*"))


def test_each_caller_reaches_only_its_scopes(fleet, ctl, project, scripted):
    add_repository(fleet, project, "org/sccache")
    main, topic, other = (scripted.start("demo", ref) for ref in ("main", "topic", "other"))
    elsewhere = scripted.start("org/sccache")
    assert main.url == f"http://{fleet.server.http_address}/cache/demo"

    assert main.write(UNIT, LARGE) == "OK"
    assert (topic.read(UNIT), elsewhere.read(UNIT)) == (LARGE, "NOT_FOUND")
    assert topic.write(UNIT, b"topic's") == "OK"
    assert [each.read(UNIT) for each in (main, topic, other)] == [LARGE, b"topic's", LARGE]
    digest = hashlib.sha256(LARGE).hexdigest()
    for flags in ({"held_sha256": digest}, {"head_only": True}):
        (reply,) = main.call("ReadEntry", name=UNIT, **flags)
        assert (reply.sha256, reply.size_bytes, reply.data) == (digest, len(LARGE), b"")
    with contextlib.closing(ScriptedAgent(fleet, "stranger")) as stranger:
        request = {"attempt_id": main.order.attempt_id, "name": UNIT}
        for method in ("ReadEntry", "WriteEntry"):
            assert code_of(stranger.call(f"CompileCacheService/{method}", [request])) == (
                "PERMISSION_DENIED"
            )

    for attempt, body in ((main, b"main's"), (topic, b"topic's"), (elsewhere, b"elsewhere")):
        assert attempt.ask("PUT", "ccache/ab/cd", body)[0] == 201
    got = [each.ask("GET", "ccache/ab/cd")[1] for each in (main, topic, other, elsewhere)]
    assert got == [b"main's", b"topic's", b"main's", b"elsewhere"]
    laptop = read_token(ctl, "laptop", "--repo", "demo")
    assert ask(fleet, "GET", "/cache/demo/ccache/ab/cd", laptop) == (200, b"main's")
    for token in (laptop, fleet.server.token()):
        assert ask(fleet, "PUT", "/cache/demo/ccache/ab/cd", token, b"x")[0] == 403
    for token in (laptop, main.token):
        assert ask(fleet, "GET", "/cache/org/sccache/ccache/ab/cd", token)[0] == 403
    assert main.ask("PUT", UNIT, b"x")[0] == 404
    forged = f"{main.token.split('.')[0]}.{topic.token.split('.')[1]}"
    assert ask(fleet, "PUT", "/cache/demo/ccache/ab/cd", forged, b"x")[0] == 401

    fresh = scripted.start("demo", "main", "--no-cache")
    assert fresh.read(UNIT) == "NOT_FOUND"
    assert fresh.ask("GET", "ccache/ab/cd")[0] == 404
    assert main.write(UNIT, b"since") == "OK"
    assert fresh.read(UNIT) == b"since"

    evict = ("cache", "evict", "--compiles")
    assert "say which" in ctl(*evict, status=2).error
    assert "evicted 2 entries" in ctl(*evict, "--repo", "demo", "--scope", "refs/heads/topic").text
    assert topic.read(UNIT) == b"since"
    assert int(ctl.json(*evict, "--all")["evicted"]) == 3
    wait_until(lambda: not stored_files(fleet), "the files to be deleted")
    assert metric(fleet, 'evictions_total{reason="request"}') == 5


def test_entries_and_tokens_outlast_a_restart_and_not_their_owners(
    fleet, ctl, project, scripted, tmp_path
):
    main, topic = scripted.start(), scripted.start("demo", "topic")
    assert main.write(UNIT, LARGE) == "OK"
    assert topic.ask("PUT", "ccache/entry", b"kept")[0] == 201
    ctl("admin", "check")
    ctl("admin", "backup", tmp_path / "backup")
    assert not list((tmp_path / "backup").rglob("compile"))

    fleet.server.kill()
    files = (file for file in fleet.server.data_dir.rglob("*") if file.is_file())
    assert not any(topic.token.encode() in file.read_bytes() for file in files)
    fleet.server.start()
    assert topic.ask("GET", "ccache/entry") == (200, b"kept")
    scripted.attach()
    assert topic.read(UNIT) == LARGE
    scripted.end(topic)
    assert topic.ask("GET", "ccache/entry")[0] == 401
    assert topic.read(UNIT) == "PERMISSION_DENIED"

    ctl("repo", "remove", "demo")
    wait_until(lambda: not stored_files(fleet), "the files to be deleted")
    add_repository(fleet, project)
    # The agent has yet to stop the removed repository's attempt.
    assert main.write(UNIT, b"late") == "PERMISSION_DENIED"
    assert main.ask("PUT", "ccache/entry", b"late")[0] == 401
    assert scripted.start().read(UNIT) == "NOT_FOUND"


def test_an_attempt_that_was_entered_only_reads(fleet, ctl, scripted):
    main, topic = scripted.start(), scripted.start("demo", "topic")
    assert main.write(UNIT, b"before") == "OK"
    scripted.attach()
    ctl.wait_for_script(main.run, "build")

    def body_that_outlasts_a_shell():
        yield b"begun before"
        wait_until(lambda: list(fleet.server.data_dir.glob("compile/uploads/*")), "the upload")
        scripted.enter(main)
        yield b"the shell"

    assert main.ask("PUT", "ccache/entry", body_that_outlasts_a_shell())[0] == 403

    def check():
        assert main.write(UNIT, b"by hand") == "FAILED_PRECONDITION"
        assert code_of(main.call("HoldLease", key=KEY)) == "FAILED_PRECONDITION"
        status, text = main.ask("PUT", "ccache/entry", b"by hand")
        assert status == 403 and b"a shell was opened" in text
        assert (main.read(UNIT), main.ask("GET", "ccache/entry")[0]) == (b"before", 404)
        assert topic.write(UNIT, b"topic's") == "OK"

    check()
    fleet.server.kill()
    fleet.server.start()
    scripted.attach()
    check()

    scripted.end(main)
    fleet.server.kill()
    fleet.server.start()
    assert not list(fleet.server.data_dir.glob("entered/*"))


def test_bazels_protocol_and_bad_entries(fleet, scripted):
    main = scripted.start()
    cas = f"bazel/cas/{hashlib.sha256(LARGE).hexdigest()}"
    assert main.ask("GET", cas)[0] == 404
    status, text = main.ask("PUT", cas, b"other bytes")
    assert status == 400 and b"not its key" in text
    assert main.write(cas, b"other bytes") == "INVALID_ARGUMENT"
    assert main.ask("PUT", cas, iter([LARGE[:5], LARGE[5:]]))[0] == 201
    assert (main.ask("GET", cas), main.ask("HEAD", cas)) == ((200, LARGE), (200, b""))
    assert main.read(cas) == LARGE
    assert main.write(f"bazel/ac/{KEY}", b"<script>") == "OK"

    with contextlib.closing(http.client.HTTPConnection(fleet.server.http_address)) as connection:
        basic = base64.b64encode(f"anyone:{main.token}".encode()).decode()
        path = f"/cache/demo/bazel/ac/{KEY}"
        connection.request("GET", path, headers={"Authorization": f"Basic {basic}"})
        reply = connection.getresponse()
        assert reply.read() == b"<script>"
        assert reply.headers["Content-Type"] == "application/octet-stream"
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert reply.headers["Content-Disposition"] == "attachment"

    assert main.ask("PUT", "bazel/ac/short", b"x")[0] == 400
    assert main.write("units/short", b"x") == "INVALID_ARGUMENT"
    assert (
        code_of(main.call("WriteEntry", name=UNIT, size_bytes=2, data=b"x")) == "INVALID_ARGUMENT"
    )
    assert main.write(UNIT, LARGE * 2) == "RESOURCE_EXHAUSTED"
    status, text = main.ask("PUT", "ccache/large", LARGE + LARGE[: 1 + (1 << 20)])
    assert status == 413 and b"compile_cache.max_size" in text

    (file,) = (file for file in stored_files(fleet) if file.stat().st_size == len(LARGE))
    file.write_bytes(b"?" + LARGE[1:])
    with pytest.raises(http.client.IncompleteRead):
        main.ask("GET", cas)
    assert main.ask("GET", cas)[0] == 404
    assert metric(fleet, 'requests_total{protocol="bazel",result="refused"}') == 2
    assert metric(fleet, 'entries{scopes="protected"}') == 1
    assert not list(fleet.server.data_dir.glob("compile/uploads/*"))


def test_a_lease_passes_on_when_its_call_or_its_agent_ends(fleet, scripted):
    def leases(state):
        return metric(fleet, f'leases{{state="{state}"}}')

    def threads():
        with open(f"/proc/{fleet.server.process.pid}/status") as status:
            return int(re.search(r"Threads:\s*(\d+)", status.read())[1])

    main = scripted.start()
    fleet.ctl("agents", "drain", scripted.name)
    with contextlib.closing(ScriptedAgent(fleet, "second")) as second:
        topic = second.start("demo", "topic")
        held = main.call("HoldLease", key=KEY)
        next(held)
        assert code_of(topic.call("HoldLease", key=KEY)) == "ALREADY_EXISTS"
        assert code_of(topic.call("HoldLease", key="short")) == "INVALID_ARGUMENT"
        first = topic.call("HoldLease", key=KEY, wait=True)
        wait_until(lambda: leases("waiting") == 1, "the first waiter")
        before = threads()
        others = [topic.call("HoldLease", key=KEY, wait=True) for _ in range(200)]
        wait_until(lambda: leases("waiting") == 1 + len(others), "the other waiters")
        assert threads() < before + 50
        held.cancel()
        next(first)
        assert leases("held") == 1
    wait_until(lambda: leases("held") + leases("waiting") == 0, "the agent's leases to end")


def test_a_profile_is_kept_for_those_who_see_its_run(fleet, ctl, project, scripted):
    add_repository(fleet, project, "other")
    topic, main = scripted.start("demo", "topic"), scripted.start()
    units = [f"{number}.cc" * 100 for number in range(2000)]
    calls = [{"unit": unit} for unit in units]
    rest = {"profile": {"calls": calls[1:]}}
    assert code_of(topic.call("WriteProfile", rest, profile={"calls": calls[:1]})) == "OK"
    scripted.end(topic)

    def read(run, attempt, token=""):
        request = {"run_id": run, "attempt_id": attempt.order.attempt_id}
        return scripted.call("ProfileService/ReadProfile", [request], token or fleet.server.token())

    assert [call.unit for part in read(topic.run, topic) for call in part.profile.calls] == units
    assert code_of(read(main.run, main)) == "NOT_FOUND"
    assert code_of(read(main.run, topic)) == "NOT_FOUND"
    assert code_of(read(topic.run, topic, read_token(ctl, "t", "--repo", "other"))) == "NOT_FOUND"


def test_a_helper_shares_entries_until_the_attempt_that_it_helps_ends(fleet, project):
    add_repository(fleet, project, hosts=2)
    with contextlib.closing(ScriptedAgent(fleet)) as first:
        main = first.start("demo", "main", "--no-cache")
        assert main.write(UNIT, b"before the helper began") == "OK"
        with contextlib.closing(ScriptedAgent(fleet, "second")) as second:
            helper = second.take(main.run)
            assert helper.order.helper
            assert helper.read(UNIT) == b"before the helper began"
            assert helper.ask("PUT", "ccache/entry", b"the helper's")[0] == 201
            assert main.ask("GET", "ccache/entry") == (200, b"the helper's")
            first.end(main)
            assert helper.write(UNIT, b"late") == "PERMISSION_DENIED"

            assert code_of(helper.call("WriteProfile", profile={"calls": [{"unit": "a"}]})) == "OK"
            request = {"run_id": main.run, "attempt_id": helper.order.attempt_id}
            (part,) = first.call("ProfileService/ReadProfile", [request], fleet.server.token())
            assert part.profile.calls[0].unit == "a"


def compile_with(wrapper, env, folder, value):
    """Compiles a unit that depends on `value`, and returns its object."""
    (folder / "unit.c").write_text(f"int value = {value};\n")
    (folder / "unit.o").unlink(missing_ok=True)
    execute([wrapper, tool("gcc"), "-c", "unit.c", "-o", "unit.o"], env=env, cwd=folder)
    return (folder / "unit.o").read_bytes()


def test_ccache_shares_a_jobs_objects_with_a_laptop(fleet, ctl, scripted, tmp_path):
    main = scripted.start()

    def ccache(storage, value):
        """The object, and whether it was a hit."""
        env = {"CCACHE_REMOTE_STORAGE": storage, "CCACHE_REMOTE_ONLY": "1"}
        env |= {"CCACHE_DIR": tempfile.mkdtemp(dir=tmp_path), "CCACHE_CONFIGPATH": "/dev/null"}
        made = compile_with(tool("ccache"), env, tmp_path, value)
        stats = execute([tool("ccache"), "--print-stats"], env=env).text
        return made, "\ncache_miss\t0" in stats

    made, hit = ccache(f"{main.url}/ccache|bearer-token={main.token}", 1)
    assert not hit
    laptop = main.url.replace("//", f"//me:{read_token(ctl, 'laptop')}@") + "/ccache"
    assert ccache(laptop, 1) == (made, True)
    assert [ccache(laptop, 2)[1] for _ in range(2)] == [False, False]


def test_sccache_shares_a_jobs_objects_with_a_laptop(fleet, ctl, scripted, tmp_path):
    if not SCCACHE.exists():
        unavailable("conda-forge's sccache, from 'deploy/install-deps test'")
    main = scripted.start()

    def sccache(token, *values):
        """The first object, and the numbers of hits and of writes."""
        with tempfile.TemporaryDirectory() as folder:
            env = {"SCCACHE_WEBDAV_ENDPOINT": f"{main.url}/sccache", "SCCACHE_WEBDAV_TOKEN": token}
            env |= {"SCCACHE_SERVER_UDS": f"{folder}/socket", "SCCACHE_CONF": f"{folder}/none"}
            try:
                made = [compile_with(SCCACHE, env, tmp_path, value) for value in values]

                def settled():
                    shown = execute([SCCACHE, "--show-stats", "--stats-format=json"], env=env)
                    stats = json.loads(shown.text)["stats"]
                    hits = sum(stats["cache_hits"]["counts"].values())
                    ended = hits + stats["cache_writes"] + stats["cache_write_errors"]
                    return ended == len(values) and (made[0], hits, stats["cache_writes"])

                return wait_until(settled, "sccache to end its writes")
            finally:
                execute([SCCACHE, "--stop-server"], env=env, status=None)

    made, hits, writes = sccache(main.token, 1)
    assert (hits, writes) == (0, 1)
    assert sccache(read_token(ctl, "laptop"), 1, 2) == (made, 1, 0)
    assert len(stored_files(fleet)) == 1
