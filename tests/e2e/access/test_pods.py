"""How far the tokens of a Pod and of its cluster's controller reach, and how long."""

import asyncio
import contextlib
import hashlib
import os
import resource
from pathlib import Path

import grpc
import pytest

from harness.job_tokens import become_issuer
from harness.scripted_attempts import ask, code_of, types_of
from harness.scripted_cluster import (
    CHANNEL_OPTIONS,
    Party,
    ScriptedController,
    ScriptedPod,
    pod_token,
    report,
)
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.host_jobs_only
FILE = ".buildml/ci.yml"
DENIED = "PERMISSION_DENIED"


@pytest.fixture
def fleet(make_fleet, registry):
    login = {"username": "ci", "password": "to-pull", "repositories": ["one", "two"]}
    return make_fleet({"registries": [{"prefix": registry.address} | login]})


@pytest.fixture
def closing(fleet):
    with contextlib.ExitStack() as stack:
        yield lambda party: stack.enter_context(contextlib.closing(party))


def file_of(data):
    return {"path": "out", "sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}


def upload(party, data):
    digest = file_of(data)["sha256"]
    return party.code("BlobService/UploadBlob", sha256=digest, size=len(data), data=data)


def reach(party, order):
    """The codes of the calls that an attempt makes, with `party`'s token."""
    own = {"attempt_id": order.attempt_id}
    entry = {"size_bytes": 1, "data": b"o"}
    checkout = order.spec.checkouts[0]
    return {
        party.code("AgentService/AppendLog", **own),
        party.code("AgentService/FetchSource", mirror=checkout.mirror, wants=[checkout.commit]),
        party.code("AgentService/IssueIdToken", audience="cloud", **own),
        party.code("BlobService/DownloadBlob", sha256=order.spec.inputs[0].sha256),
        party.code("CompileCacheService/WriteEntry", name="units/" + "a" * 64, **entry, **own),
    }


def test_a_pod_reaches_its_own_attempt_and_a_controller_none(
    fleet, ctl, project, registry, closing
):
    become_issuer(fleet)
    image = registry.push("base:1", "plain")
    project.pipeline(f"""
        jobs:
          make: {{image: "{image}", run: make, outputs: [out]}}
          use:
            image: "{image}"
            needs: [make]
            secrets: [KEY]
            id_tokens: {{aws: cloud}}
            compile: true
            outputs: [out]
            retry: {{host_fault: 0}}
            run: use
    """)
    project.commit()
    controller = closing(ScriptedController(fleet))
    assert controller.attach() == "OK"

    def start(name):
        """Runs `make` of a new repository, and gives the Pod of `use` with both its orders."""
        ctl("repo", "add", name, project.path, "--grant", "id_tokens=all")
        ctl("secret", "set", "KEY", "--repo", name, stdin=b"the secret")
        run = ctl.start(FILE, "--repo", name)
        maker = closing(ScriptedPod(fleet, controller.take()))
        assert maker.attach() == "OK"
        made = maker.next_order("start")
        assert upload(maker, name.encode()) == "OK"
        maker.send(attempts=[report(made, "ENDED", outcome={"outputs": [file_of(name.encode())]})])
        assert maker.next_order("forget") == controller.next_order("forget") == made.attempt_id
        assert code_of(maker.orders) == "UNAUTHENTICATED"
        assert upload(maker, b"late") == DENIED
        brief = controller.take()
        pod = closing(ScriptedPod(fleet, brief))
        assert upload(pod, b"early") == "UNAVAILABLE"
        assert pod.attach() == "OK"
        return run, pod, brief, pod.next_order("start")

    run, pod, brief, order = start("one")
    other_run, other, other_brief, other_order = start("two")
    assert dict(order.secrets) == {"KEY": b"the secret"}
    assert (order.spec.script, order.pod_credential) == ("use", "")
    assert not (brief.secrets or brief.cache_token or brief.spec.script or brief.spec.checkouts)
    assert [login.password for login in brief.logins] == ["to-pull"]
    copy = closing(ScriptedPod(fleet, brief))

    def check_reach():
        assert reach(pod, order) == {"OK"}
        assert reach(other, order) == reach(controller, order) == {DENIED}
        assert copy.attach() == copy.attach(report(order, "ENDED", outcome={})) == "ALREADY_EXISTS"
        assert reach(copy, order) == {DENIED}
        assert upload(controller, b"any") == DENIED
        login = {"attempt_id": order.attempt_id, "execution_id": order.execution_id}
        codes = [
            party.code("AgentService/GetLogin", prefix=registry.address, **login)
            for party in (pod, controller, other)
        ]
        assert codes == ["OK", "OK", DENIED]

    check_reach()
    assert pod.code("TokenService/GetOwnToken") == DENIED
    assert ask(fleet, "GET", "/metrics", pod.token)[0] == 401

    fleet.server.kill()
    fleet.server.start()
    wait_until(lambda: other.attach(report(other_order, "RUNNING")) == "OK", "an attachment")
    assert reach(pod, order) == {"UNAVAILABLE"}
    assert pod.attach(report(order, "RUNNING")) == "OK"
    as_host = {"hello": controller.hello, "host": {"millicpus": 1000}}
    assert controller.open(attempts=[report(order, "RUNNING")], **as_host) == "FAILED_PRECONDITION"
    assert controller.attach([brief, other_brief]) == "OK"
    check_reach()

    # What one Pod of a cluster has sent, another may not name. Nor can it end the other's attempt.
    assert upload(pod, b"one") == "OK"
    theirs = {"outputs": [file_of(b"one")]}
    other.send(
        attempts=[report(other_order, "ENDED", outcome=theirs), report(order, "ENDED", outcome={})]
    )
    assert ctl.wait(other_run, status=1).job("use")["outputs"] == []
    assert ctl.show(run).states["use"] == "running"

    ctl("token", "revoke", "agent/k8s")
    assert code_of(pod.orders) == pod.attach() == "UNAUTHENTICATED"
    assert reach(pod, order) == {"UNAUTHENTICATED"}
    wait_until(lambda: ctl("agents", "remove", "k8s", status=None).status == 0, "the removal")
    assert pod.token.split(".")[1] not in fleet.server.process.error

    # A cluster of another pool takes the name. A stream that is refused gets no `forget`, so only
    # the pool keeps it from the login of the attempt that it claims.
    joiner = ctl.json("token", "create", "forks", "--role", "join", "--pool", "forks")["secret"]
    heir = closing(ScriptedController(fleet, joiner=joiner))
    assert heir.attach() == "OK"
    hello = heir.hello | {"instance_id": "another"}
    claim = {"hello": hello, "host": heir.host, "attempts": [report(order, "SETUP")]}
    assert closing(Party(fleet, heir.token)).open(**claim) == "ALREADY_EXISTS"
    login = {"attempt_id": order.attempt_id, "execution_id": order.execution_id}
    assert heir.code("AgentService/GetLogin", prefix=registry.address, **login) == DENIED


@pytest.mark.skipif(not os.environ.get("BUILDML_LONG_TESTS"), reason="tests/run full cluster")
def test_two_thousand_pods_come_back_at_once(fleet, ctl, project, registry, closing):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    project.pipeline(f"""
        jobs:
          build:
            image: "{registry.push("base:1", "plain")}"
            matrix: {{a: {list(range(50))}, b: {list(range(40))}}}
            runs_on: {{cpus: 1}}
            run: make ${{{{ matrix.a }}}} ${{{{ matrix.b }}}}
    """)
    project.commit()
    ctl("repo", "add", "one", project.path)
    controller = closing(ScriptedController(fleet, nodes=20))
    assert controller.attach() == "OK"
    run = ctl.start(FILE, "--repo", "one")
    orders = [controller.take() for _ in range(2000)]
    controller.hang_up()
    tokens = [pod_token(order) for order in orders]
    request, reply = types_of("AgentService/Attach")

    async def attach(channels, token, reports):
        channel = await channels.enter_async_context(
            grpc.aio.insecure_channel(fleet.server.address, CHANNEL_OPTIONS)
        )
        stub = channel.stream_stream(
            "/buildml.v1.AgentService/Attach", request.SerializeToString, reply.FromString
        )
        how = {"timeout": 10 * PATIENCE_SECONDS, "wait_for_ready": True}
        stream = stub(metadata=[("authorization", f"Bearer {token}")], **how)
        await stream.write(request(hello={"protocol_version": 1}, attempts=reports))
        first = await stream.read()
        assert (len(first.start), len(first.forget)) == (0 if reports else 1, 0)
        return stream

    async def finish(stream, order):
        await stream.write(request(attempts=[report(order, "ENDED", outcome={})]))
        assert list((await stream.read()).forget) == [order.attempt_id]

    async def play():
        async with contextlib.AsyncExitStack() as channels:
            await asyncio.gather(*(attach(channels, token, []) for token in tokens))
            fleet.server.kill()
        fleet.server.start()
        async with contextlib.AsyncExitStack() as channels:
            held = zip(tokens, orders, strict=True)
            streams = await asyncio.gather(
                *(attach(channels, token, [report(order, "RUNNING")]) for token, order in held)
            )
            status = Path(f"/proc/{fleet.server.process.pid}/status").read_text().splitlines()
            print(*(line for line in status if line.startswith(("VmHWM", "Threads"))), sep="\n")
            await asyncio.gather(*map(finish, streams, orders))

    asyncio.run(play())
    assert {len(job["attempts"]) for job in ctl.wait(run)["jobs"]} == {1}
    limited = [
        line for line in fleet.server.metrics().splitlines() if "rate_limited_total{" in line
    ]
    assert limited
    assert {line.split()[-1] for line in limited} == {"0"}
