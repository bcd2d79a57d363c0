"""Agents' own tokens, and how far they reach."""

import hashlib
import platform
import queue
import stat

import grpc
import pytest

from harness.waiting import PATIENCE_SECONDS, wait_until

CODES = grpc.StatusCode


class ScriptedAgent:
    """Speaks the agents' protocol by hand. Its calls give their status code."""

    def __init__(self, generated, channel, name, token):
        self.name = name
        self._agent, self._blobs = generated("agent_pb2"), generated("blobs_pb2")
        self._link = generated("agent_pb2_grpc").AgentServiceStub(channel)
        self._store = generated("blobs_pb2_grpc").BlobServiceStub(channel)
        auth = [("authorization", f"Bearer {token}")]
        self._how = {"metadata": auth, "timeout": PATIENCE_SECONDS, "wait_for_ready": True}
        self._outbox = queue.SimpleQueue()

    def attach(self, attempts=(), cpus=1):
        self.close()
        self._outbox = queue.SimpleQueue()
        self.orders = self._link.Attach(iter(self._outbox.get, None), **self._how)
        hello = {"name": self.name, "instance_id": f"instance-{self.name}", "protocol_version": 1}
        host = {"arch": platform.machine(), "millicpus": cpus * 1000, "allows_host_jobs": True}
        self.send(hello=hello, host=host | {"pool": "claimed"}, attempts=attempts)
        return self._code(lambda: next(self.orders))

    def close(self):
        self._outbox.put(None)

    def send(self, **fields):
        self._outbox.put(self._agent.AttachRequest(**fields))

    def next_assignment(self):
        return next(start for orders in self.orders for start in orders.start)

    def upload(self, data):
        digest = hashlib.sha256(data).hexdigest()
        request = self._blobs.UploadBlobRequest(sha256=digest, size=len(data), data=data)
        return self._code(lambda: self._store.UploadBlob(iter([request]), **self._how))

    def is_stored(self, data):
        request = self._blobs.StatBlobRequest(sha256=hashlib.sha256(data).hexdigest())
        return self._store.StatBlob(request, **self._how).stored

    def download(self, sha256):
        request = self._blobs.DownloadBlobRequest(sha256=sha256)
        return self._code(lambda: list(self._store.DownloadBlob(request, **self._how)))

    def fetch(self, mirror, commit):
        request = self._agent.FetchSourceRequest(mirror=mirror, wants=[commit])
        return self._code(lambda: list(self._link.FetchSource(request, **self._how)))

    def append(self, attempt):
        request = self._agent.AppendLogRequest(attempt_id=attempt, data=self.name.encode())
        return self._code(lambda: self._link.AppendLog(request, **self._how))

    def reach(self, order):
        """The codes for an assignment's log, input and source, and for an upload."""
        checkout = order.spec.checkouts[0]
        return {
            self.append(order.attempt_id),
            self.download(order.spec.inputs[0].sha256),
            self.fetch(checkout.mirror, checkout.commit),
            self.upload(b"more"),
        }

    @staticmethod
    def _code(call):
        try:
            call()
        except grpc.RpcError as error:
            return error.code()
        return CODES.OK


@pytest.fixture
def scripted(generated, channel):
    made = []

    def make(name, token):
        made.append(ScriptedAgent(generated, channel, name, token))
        return made[-1]

    yield make
    for agent in made:
        agent.close()


def report(order, phase, **more):
    ids = {"attempt_id": order.attempt_id, "execution_id": order.execution_id}
    return ids | {"phase": f"ATTEMPT_PHASE_{phase}", **more}


def test_an_agent_touches_only_its_own_attempts(fleet, ctl, project, scripted, join):
    project.pipeline("""
        jobs:
          make: {run: make, outputs: [out, other]}
          use: {needs: [{job: make, files: [out]}], run: use}
    """)
    earlier = project.commit()
    project.commit()
    ctl("repo", "add", "demo", project.path)
    owner = scripted("owner", join("owner"))
    other = scripted("other", join("other"))
    assert (owner.attach(), other.attach(cpus=0)) == (CODES.OK, CODES.OK)
    assert {agent["host"]["pool"] for agent in ctl.agents().values()} == {"default"}
    assert scripted("owner", join("third")).attach() == CODES.PERMISSION_DENIED
    assert scripted("new", fleet.server.token("agent")).attach() == CODES.PERMISSION_DENIED

    run = ctl.start(".buildml/ci.yml", "--repo", "demo")
    make = owner.next_assignment()
    files = []
    for name in ("other", "out"):
        assert owner.upload(name.encode()) == CODES.OK
        digest = hashlib.sha256(name.encode()).hexdigest()
        files.append({"path": name, "sha256": digest, "size": len(name)})
    owner.send(attempts=[report(make, "ENDED", outcome={"outputs": files})])
    use = owner.next_assignment()

    assert owner.reach(use) == {CODES.OK}
    assert other.reach(use) == {CODES.PERMISSION_DENIED}
    assert owner.append(make.attempt_id) == CODES.PERMISSION_DENIED
    assert owner.download(files[0]["sha256"]) == CODES.PERMISSION_DENIED
    assert owner.fetch(use.spec.checkouts[0].mirror, earlier) == CODES.PERMISSION_DENIED

    # A new server learns from its database whose attempts are whose, and takes no agent's word.
    fleet.server.kill()
    fleet.server.start()
    wait_until(lambda: other.attach([report(use, "RUNNING")], cpus=0) == CODES.OK, "an attachment")
    assert owner.reach(use) == {CODES.UNAVAILABLE}
    assert owner.attach([report(use, "RUNNING"), report(make, "RUNNING")]) == CODES.OK
    assert owner.reach(use) == {CODES.OK}
    assert owner.append(make.attempt_id) == CODES.PERMISSION_DENIED
    assert other.reach(use) == {CODES.PERMISSION_DENIED}
    other.send(attempts=[report(use, "ENDED", outcome={})])
    assert any(use.attempt_id in orders.forget for orders in other.orders)
    assert ctl.show(run).states["use"] == "running"
    assert ctl.log(run, "use").strip() == "owner"

    owner.send(attempts=[report(use, "ENDED", outcome={})])
    ctl.wait(run)


def test_an_agent_names_another_repositorys_file_only_by_sending_it(
    fleet, ctl, project, scripted, join
):
    project.pipeline("jobs: {make: {run: make, outputs: [out], retry: {host_fault: 0}}}")
    project.commit()
    agent = scripted("host", join("host"))
    assert agent.attach() == CODES.OK
    data = b"unreleased"
    file = {"path": "out", "sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}

    def start(repository):
        ctl("repo", "add", repository, project.path)
        return ctl.start(".buildml/ci.yml", "--repo", repository), agent.next_assignment()

    def ended(order):
        return [report(order, "ENDED", outcome={"outputs": [file]})]

    run, order = start("theirs")
    assert agent.upload(data) == CODES.OK
    agent.send(attempts=ended(order))
    ctl.wait(run)
    run, order = start("theirs")
    assert agent.is_stored(data)
    agent.send(attempts=ended(order))
    ctl.wait(run)

    run, order = start("mine")
    assert not agent.is_stored(data)
    agent.send(attempts=ended(order))
    refused = ctl.wait(run, status=1).job("make")
    assert (refused["failure"], refused["outputs"]) == ("host_fault", [])

    # That it was sent is remembered through a restart.
    run, order = start("mine")
    assert agent.upload(data) == CODES.OK
    fleet.server.kill()
    fleet.server.start()
    wait_until(lambda: agent.attach(ended(order)) == CODES.OK, "an attachment")
    assert ctl.wait(run).job("make")["outputs"][0]["sha256"] == file["sha256"]


def test_a_name_carries_no_attempt_into_another_pool(ctl, project, scripted, join, make_token):
    project.pipeline("jobs: {build: {run: build}}")
    project.commit()
    ctl("repo", "add", "demo", project.path)
    first = scripted("host", join("host"))
    assert first.attach() == CODES.OK
    run = ctl.start(".buildml/ci.yml", "--repo", "demo")
    order = first.next_assignment()
    first.close()
    wait_until(lambda: ctl("agents", "remove", "host", status=None).status == 0, "the removal")

    heir = scripted("host", join("host", make_token("forks", "join", "--pool", "forks")))
    assert heir.attach([report(order, "RUNNING")]) == CODES.OK
    checkout = order.spec.checkouts[0]
    assert heir.append(order.attempt_id) == CODES.PERMISSION_DENIED
    assert heir.fetch(checkout.mirror, checkout.commit) == CODES.PERMISSION_DENIED
    # They come in order, however many wait for the server to read them.
    for _ in range(300):
        heir.send(attempts=[report(order, "RUNNING")])
    heir.send(attempts=[report(order, "ENDED", outcome={})])
    assert any(order.attempt_id in orders.forget for orders in heir.orders)
    assert ctl.show(run).states["build"] == "queued"


def test_an_ephemeral_agent_leaves_no_token(fleet, ctl, project):
    def names():
        return {token["name"] for token in ctl.json("token", "ls")}

    fleet.add_agent("brief", flags=["--ephemeral"])
    assert "agent/brief" in names()
    ctl.run(project.pipeline("jobs: {build: {run: 'true'}}"))
    wait_until(lambda: "agent/brief" not in names(), "the token to go")


def test_the_life_of_an_identity(fleet, ctl, make_token, tmp_path):
    agent = fleet.add_agent("gpu", start=False)
    agent.token_file = tmp_path / "join.token"
    agent.token_file.write_text(make_token("release-hosts", "join", "--pool", "release"))
    agent.start()
    assert ctl.agents()["gpu"]["host"]["pool"] == "release"
    identity = agent.state_dir / "identity.token"
    assert stat.S_IMODE(identity.stat().st_mode) == 0o600
    first = {"BUILDML_TOKEN": identity.read_text()}

    ctl("token", "revoke", "release-hosts")
    agent.stop()
    agent.start()
    assert ctl.agents()["gpu"]["host"]["pool"] == "release"
    agent.stop()
    agent.wait_until_offline()

    # Another machine asks for the name, and gets it only once the first is removed.
    rival = fleet.add_agent("rival", start=False)
    rival.name = "gpu"
    rival.start(wait=False)
    rival.process.wait_for(lambda: "agents remove gpu" in rival.process.error, "the refusal")
    assert "agent/gpu" in ctl("token", "whoami", env=first).text
    ctl("agents", "remove", "gpu")
    ctl("token", "whoami", env=first, status=3)
    rival.process.wait_for(rival.is_connected, "the name to pass on")
    assert ctl.agents()["gpu"]["host"]["pool"] == "default"

    ctl("token", "revoke", "agent/gpu")
    ended = rival.process.wait()
    assert (ended.status, "revoked" in ended.error) == (3, True)
    rival.start()
