"""The server's gRPC and HTTP interfaces, through grpcurl and promtool."""

import re
import stat
import urllib.error

import pytest

from harness.tools import ROOT, execute, program, tool
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only

RUNS = "buildml.v1.RunService"
HEALTH = "grpc.health.v1.Health"


@pytest.fixture
def request_to_run(ctl, project):
    project.pipeline("jobs: {a: {run: echo a}, b: {run: echo b}, c: {run: echo c}}")
    project.commit()
    ctl("repo", "add", "demo", project.path)
    return {"repo_ref": {"repository": "demo"}, "pipeline": ".buildml/ci.yml"}


def pages(api, method, request, field):
    found, token = [], ""
    for _ in range(10):
        reply = api.call(method, request | {"page_token": token}).message
        found.append(reply[field])
        if not (token := reply["next_page_token"]):
            return found
    raise AssertionError(f"the pages do not end: {found}")


def test_reflection_lists_every_service_in_the_protos(api):
    protos = "".join(file.read_text() for file in ROOT.glob("proto/buildml/v1/*.proto"))
    declared = {f"buildml.v1.{name}" for name in re.findall(r"^service (\w+)", protos, re.M)}
    assert declared | {HEALTH} <= set(api.services)
    assert f"{RUNS}.SubmitRun" in api.methods(RUNS)


def test_health(api):
    assert api.call(f"{HEALTH}.Check", {}).message == {"status": "SERVING"}


def test_token_files_are_private_and_distinct(fleet):
    for name in ("admin.token", "agent.token"):
        assert stat.S_IMODE((fleet.server.data_dir / name).stat().st_mode) == 0o600
    assert fleet.server.token("admin") != fleet.server.token("agent")


def test_a_client_with_a_wrong_token_is_told(ctl):
    assert "token" in ctl("ls", env={"BUILDML_TOKEN": "wrong"}, status=3).error


def test_an_agent_with_a_wrong_token_is_told(fleet, ctl, tmp_path):
    agent = fleet.add_agent(start=False)
    agent.token_file = tmp_path / "wrong"
    agent.token_file.write_text("wrong\n")
    agent.start(wait=False)
    agent.process.wait_for(lambda: "token" in agent.process.error, "a word about the token")
    assert ctl.agents() == {}
    agent.kill()


def test_lists_come_in_pages(api, request_to_run):
    for _ in range(5):
        assert api.call(f"{RUNS}.SubmitRun", {"request": request_to_run}).code == "OK"
    runs = pages(api, f"{RUNS}.ListRuns", {"page_size": 2}, "runs")
    assert [[int(run["id"]) for run in page] for page in runs] == [[5, 4], [3, 2], [1]]
    jobs = pages(api, f"{RUNS}.ListJobs", {"run_id": 1, "page_size": 2}, "jobs")
    assert [[job["name"] for job in page] for page in jobs] == [["a", "b"], ["c"]]
    for wrong in ({"page_token": "made up"}, {"page_size": -1}):
        assert api.call(f"{RUNS}.ListRuns", wrong).code == "INVALID_ARGUMENT"


def test_an_idempotency_key_holds_across_a_crash(fleet, ctl, api, request_to_run):
    submission = {"request": request_to_run, "idempotency_key": "once"}
    first = api.call(f"{RUNS}.SubmitRun", submission).message
    fleet.server.kill()
    fleet.server.start()
    again = api.call(f"{RUNS}.SubmitRun", submission).message
    assert (first["duplicate"], again["duplicate"]) == (False, True)
    assert again["run"]["id"] == first["run"]["id"]

    other = submission | {"request": request_to_run | {"no_cache": True}}
    assert api.call(f"{RUNS}.SubmitRun", other).code == "ALREADY_EXISTS"
    assert len(ctl.json("ls")) == 1


def test_a_blob_must_match_its_digest(api):
    blobs = "buildml.v1.BlobService"
    upload = {"sha256": "0" * 64, "size": 3, "data": "YWJj"}
    assert api.call(f"{blobs}.UploadBlob", upload).code == "DATA_LOSS"
    assert api.call(f"{blobs}.StatBlob", {"sha256": "0" * 64}).message["stored"] is False
    assert api.call(f"{blobs}.StatBlob", {"sha256": "not a digest"}).code == "INVALID_ARGUMENT"


def test_healthz_needs_no_token(fleet):
    assert fleet.server.get("/healthz").strip() == "ok"
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fleet.server.get("/absent")


def test_metrics_count_runs_and_satisfy_promtool(fleet, agent, ctl, project):
    ctl.run(project.pipeline("jobs: {build: {run: 'true'}}"))
    counted = re.compile(r'^buildml_\w*runs\w*\{[^}]*"succeeded"[^}]*\} 1$', re.M)
    wait_until(lambda: counted.search(fleet.server.metrics()), "the run to be counted")
    execute([tool("promtool"), "check", "metrics"], stdin=fleet.server.metrics().encode())


def test_a_second_server_cannot_take_the_folder_or_the_port(fleet, ctl, tmp_path):
    def start(folder, address):
        flags = ["--data-dir", folder, "--listen", address, "--http-listen", "127.0.0.1:0"]
        output = execute([program("buildd-ml"), *flags], status=None)
        assert output.status > 0
        return output.error

    assert str(fleet.server.data_dir) in start(fleet.server.data_dir, "127.0.0.1:0")
    assert fleet.server.address in start(tmp_path / "other", fleet.server.address)
    assert ctl.json("ls") == []
