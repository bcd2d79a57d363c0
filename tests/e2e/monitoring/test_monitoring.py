"""The dashboards and alerts against a real Prometheus, and reloading the server's settings."""

import concurrent.futures
import json
import math
import re
import signal
import socket
import threading
import time
import urllib.error
import urllib.parse
import urllib.request

import pytest
import yaml
from publishing_kit import stage, wheel

from harness.process import Process
from harness.tools import ROOT, execute, program, tool
from harness.waiting import PATIENCE_SECONDS, wait_until

RULES = ROOT / "deploy/prometheus"


def panel_queries():
    for file in sorted(ROOT.glob("deploy/grafana/dashboards/*.json")):
        for panel in json.loads(file.read_text())["panels"]:
            for target in panel["targets"] if panel["type"] != "row" else []:
                yield re.sub(r"\$__(rate_interval|range)", "10m", target["expr"])


@pytest.fixture
def prometheus(fleet, tmp_path):
    """Gives the finite values of a query."""
    settings = yaml.safe_load((RULES / "prometheus.yml").read_text())
    # A scrape that takes longer than this fails, and no series has a value until the next.
    settings["global"] = {"scrape_interval": "1s"}
    settings["rule_files"] = [str(RULES / name) for name in settings["rule_files"]]
    settings["scrape_configs"][0]["static_configs"] = [{"targets": [fleet.server.http_address]}]
    (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
    token = fleet.ctl("token", "create", "prometheus", "--role", "read").text
    (tmp_path / "read.token").write_text(token)
    flags = [
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/series",
        "--web.listen-address=127.0.0.1:0",
    ]
    process = Process([tool("prometheus"), *flags], tmp_path / "prometheus")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(text):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': text})}"
        try:
            with opener.open(url, timeout=PATIENCE_SECONDS) as reply:
                values = [float(one["value"][1]) for one in json.load(reply)["data"]["result"]]
        except urllib.error.HTTPError as error:
            pytest.fail(f"{text}: {error.read().decode()}")
        return [value for value in values if math.isfinite(value)]

    try:
        process.wait_for(lambda: "Server is ready" in process.error, "Prometheus to start")
        listening = re.compile(r'"Listening on" address=(\S+)')
        address = process.wait_for(lambda: listening.search(process.error), "its address")[1]
        yield query
    finally:
        process.stop()


def test_every_panel_shows_something_of_a_busy_fleet(fleet, ctl, project, prometheus, machine):
    machine.set_nvidia("GPU-a", "GPU-b")
    machine.write("proc/stat", "cpu 1 0 1 8 0 0 0 0")
    machine.write("proc/meminfo", "MemTotal: 8000000 kB\nMemAvailable: 2000000 kB")
    machine.join(fleet, config={"device_trials": False})
    machine.set_nvidia("GPU-a")
    fleet.add_agent("gone").stop()
    file = stage(project, {"index": "nightly/cpu"}, wheel("1"))
    jobs = {
        "kept": {"cache": True, "run": "sleep 0.1"},
        "broken": {"compile": True, "run": "echo 'int x;' >a.c; gcc -c a.c; false"},
    }
    project.pipeline("jobs: " + json.dumps(jobs), "more")
    project.commit()
    ctl("repo", "add", "kernels", project.path)
    wait_until(lambda: prometheus("buildml_healthy == 1"), "the first scrape")

    ctl.run(file, "--publish")
    stuck = {"runs_on": {"arch": "aarch64", "accelerator": {"kind": "tpu", "count": 4}}}
    ctl.start(project.pipeline("jobs: " + json.dumps({"stuck": stuck | {"run": "true"}}), "stuck"))
    empty = set(panel_queries())
    assert len(empty) > 30

    def all_show_something():
        ctl.run("--repo", "kernels", ".buildml/more.yml", status=1)
        empty.difference_update([query for query in empty if prometheus(query)])
        return not empty

    try:
        wait_until(all_show_something, "every panel to show something")
    finally:
        assert not empty

    wait_until(lambda: prometheus("buildml_cache_saved_seconds_total >= 0.1"), "time to be saved")

    def wait_for_value(query, value):
        wait_until(lambda: prometheus(query) == [value], f"{query} to be {value}")

    wait_for_value('buildml_demand_accelerators{arch="aarch64",accelerator="tpu"}', 4)
    wait_for_value('buildml_accelerator_busy_ratio{device="GPU-a"}', 0.4)
    wait_for_value('buildml_accelerator_healthy{device="GPU-b"}', 0)
    wait_for_value("buildml_cache_misses_total", 1)
    assert re.search(r"QUEUE +SETUP +RUN +UPLOAD +MEMORY +CPU\n *build", ctl("show", 1).text)
    (demand,) = ctl.json("agents", "demand")
    assert (demand["jobs"], demand["fitting_hosts"]) == (1, 0)
    assert "4 tpu" in ctl("agents", "demand").text

    metrics = fleet.server.metrics()
    execute([tool("promtool"), "check", "metrics"], stdin=metrics.encode())
    served = set(re.findall(r"^# TYPE buildml_(\w+)", metrics, re.M))
    alerted = re.findall(r"buildml_(\w+?)(?:_bucket)?\b", (RULES / "alerts.yml").read_text())
    assert set(alerted) - served == {"failover_holder", "failover_ready"}
    rows = re.findall(r"^\| (`[^|]+) \|", (ROOT / "docs/monitoring.md").read_text(), re.M)
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == served


def test_every_alert_has_a_test_that_it_passes():
    execute([tool("promtool"), "test", "rules", "alerts_test.yml"], cwd=RULES)
    alerts = re.findall(r"- alert: (\w+)", (RULES / "alerts.yml").read_text())
    tested = re.findall(r"alertname: (\w+)", (RULES / "alerts_test.yml").read_text())
    assert set(alerts) == set(tested)


def test_a_reload_takes_good_settings_and_keeps_the_old_for_bad(make_fleet, project, gate):
    fleet = make_fleet({"limits": {"jobs_per_run": 1}})
    fleet.add_agent()
    ctl, server = fleet.ctl, fleet.server
    run = ctl.start(project.pipeline("jobs: " + json.dumps({"long": {"run": gate.wait}})))
    ctl.wait_for_job(run, "long", "running")
    two = project.pipeline("jobs: {a: {run: 'true'}, b: {run: 'true'}}", "two")

    def reload(text, status, logged):
        (server.folder / "config.yml").write_text(text)
        asked = execute([program("buildd-ml"), "--reload", server.process.pid], status=status)
        server.process.wait_for(lambda: re.search(logged, server.process.error, re.S), logged)
        return asked.error

    fault = r"old settings.*yml:3:.*log_size"
    assert re.search(fault, reload("limits:\n  jobs_per_run: 2\n  log_size: lots\n", 2, fault))
    ctl("plan", two, status=2)
    reloaded = threading.Event()

    def ask_throughout():
        while not reloaded.is_set():
            assert server.get("/healthz") == "ok\n"
            host, _, port = server.address.rpartition(":")
            socket.create_connection((host, int(port))).close()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        asking = pool.submit(ask_throughout)
        try:
            reload("limits: {jobs_per_run: 2}", 0, "restarting.*serving gRPC")
        finally:
            reloaded.set()
        asking.result()
    ctl("plan", two)
    gate.open()
    assert len(ctl.wait(run).job("long")["attempts"]) == 1


def test_the_server_tells_systemd_how_it_is_and_logs_json(tmp_path):
    name = f"buildml-test{tmp_path}"[-100:]
    flags = ["--listen=127.0.0.1:0", "--http-listen=127.0.0.1:0", "--log-format=json"]
    folder = tmp_path / 'a "quoted\\" folder'
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(PATIENCE_SECONDS)
        env = {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "150000"}
        server = Process([program("buildd-ml"), "--data-dir", folder, *flags], tmp_path / "s", env)

        def hear(word):
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not systemd.recv(4096).startswith(word):
                assert time.monotonic() < deadline, f"never heard {word}"

        try:
            hear(b"READY=1")
            endpoints = (folder / "endpoints.json").read_text()
            server.send(signal.SIGHUP)
            for word in (b"RELOADING=1", b"READY=1", b"WATCHDOG=1"):
                hear(word)
            assert (folder / "endpoints.json").read_text() == endpoints
            server.send(signal.SIGTERM)
            hear(b"STOPPING=1")
        finally:
            output = server.stop()
    lines = [json.loads(line) for line in output.error.splitlines()]
    assert lines[0]["level"] == "info" and lines[0]["message"].endswith(str(folder))
