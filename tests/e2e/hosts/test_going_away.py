"""An agent that is told that its machine is going away. The clouds are stand-ins on loopback."""

import json
import os

import pytest

from harness.stand_in import stand_in
from harness.tools import execute, program
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only


def start_job(ctl, project, gate):
    file = project.pipeline(f"""
        jobs:
          build:
            preemptible: true
            retry: {{agent_lost: 0, host_fault: 0}}
            run: {gate.wait}
        """)
    run = ctl.start(file)
    ctl.wait_for_script(run, "build")
    return run


def endings(run):
    return [each["outcome"].get("failure") for each in run.job("build")["attempts"]]


def test_a_command_hands_jobs_back_until_it_is_undone(agent, ctl, project, gate, tmp_path):
    run = start_job(ctl, project, gate)
    command = [program("buildagent-ml"), "going-away", "--state-dir", agent.state_dir]
    assert "has none" in execute([*command, "--reason", "rack 4 moves"]).text
    assert "rack 4 moves" in ctl("logs", run, "build", "--attempt", 1).text
    agent.stop()
    agent.start()
    assert "rack 4 moves" in ctl.agents()["one"]["reason"]
    assert len(ctl.show(run).job("build")["attempts"]) == 1

    gate.open()
    execute([*command, "--undo"])
    assert endings(ctl.wait(run))[0] == "handed_back"

    # A notice from before the last boot has had its effect.
    agent.stop()
    (agent.state_dir / "going-away").write_text("another boot\nrack 4 moves")
    agent.start()
    assert "rack 4" not in ctl.agents()["one"]["reason"]
    assert "not the state folder" in execute([*command[:-1], tmp_path], status=2).error


def add_agent_under_systemd(fleet, root):
    """Returns the agent, and its stand-in for systemctl, which says that the machine is up."""
    (root / "run/systemd/system").mkdir(parents=True)
    boot_id = "proc/sys/kernel/random/boot_id"
    (root / boot_id).parent.mkdir(parents=True)
    (root / boot_id).symlink_to(f"/{boot_id}")
    systemctl = root / "systemctl"
    systemctl.write_text("#!/bin/sh\necho running\n")
    systemctl.chmod(0o755)
    env = {"PATH": f"{root}:{os.environ['PATH']}"}
    return fleet.add_agent(config={"system_root": str(root)}, env=env), systemctl


def test_a_notice_alone_does_not_repeat_a_killed_script(fleet, ctl, project, gate, tmp_path):
    agent, _ = add_agent_under_systemd(fleet, tmp_path / "root")
    file = project.pipeline(f"""
        jobs:
          build:
            run: |
              {gate.wait}
              kill -TERM $$
        """)
    run = ctl.start(file)
    ctl.wait_for_script(run, "build")
    command = [program("buildagent-ml"), "going-away", "--state-dir", agent.state_dir]
    assert "still has 1 job" in execute([*command, "--wait", "0s"], status=1).text
    wait_until(lambda: ctl.agents()["one"]["host"].get("going_away"), "the notice to be reported")
    gate.open()
    wait_until(lambda: ctl.show(run).attempt("build").get("outcome"), "the attempt to end")
    assert endings(ctl.show(run)) == ["script"]


def test_a_shutdown_hands_jobs_back_and_a_restart_does_not(fleet, ctl, project, gate, tmp_path):
    agent, systemctl = add_agent_under_systemd(fleet, tmp_path / "root")
    run = start_job(ctl, project, gate)
    agent.stop()
    agent.start()
    assert ctl.show(run).attempt("build")["phase"] == "running"

    systemctl.write_text("#!/bin/sh\necho stopping; exit 1\n")
    agent.stop()
    assert not list((agent.state_dir / "attempts").iterdir())
    gate.open()
    fleet.add_agent("two")
    ended = ctl.wait(run)
    assert endings(ended)[0] == "handed_back"
    assert [each["agent"] for each in ended.job("build")["attempts"]] == ["one", "two"]


class Clouds:
    """The three metadata services, each of which refuses a request without its header."""

    def __init__(self):
        self.evicts = False
        self.scales_in = False
        self.token = "first"
        self.polls = {"aws": 0, "gcp": 0, "azure": 0}

    def answer(self, path, headers):
        status, body = self.reply(path, headers)
        return status, {}, body.encode()

    def reply(self, path, headers):
        if path == "/latest/api/token" and headers["X-aws-ec2-metadata-token-ttl-seconds"]:
            return 200, self.token
        if path.startswith("/latest/") and headers["X-aws-ec2-metadata-token"] != self.token:
            return 401, ""
        if path == "/latest/meta-data/spot/instance-action":
            self.polls["aws"] += 1
            notice = {"action": "terminate", "time": "2030-01-02T03:04:05Z"}
            return (200, json.dumps(notice)) if self.evicts else (404, "")
        if path == "/latest/meta-data/autoscaling/target-lifecycle-state":
            return 200, "Terminated" if self.scales_in else "InService"
        if (
            path == "/computeMetadata/v1/instance/preempted"
            and headers["Metadata-Flavor"] == "Google"
        ):
            self.polls["gcp"] += 1
            return 200, "TRUE" if self.evicts else "FALSE"
        if path.startswith("/metadata/instance/compute/name?") and headers["Metadata"] == "true":
            return 200, "set_1"
        if path.startswith("/metadata/scheduledevents?") and headers["Metadata"] == "true":
            self.polls["azure"] += 1
            events = [("Freeze", "set_1"), ("Preempt", "set_10")]
            events += [("Preempt", "set_1")] * self.evicts
            listed = [{"EventType": kind, "Resources": [name]} for kind, name in events]
            return 200, json.dumps({"DocumentIncarnation": 1, "Events": listed})
        return 400, ""


def test_each_clouds_notice_is_heeded(fleet, ctl):
    clouds = Clouds()

    def said():
        return {name: each["host"].get("going_away", "") for name, each in ctl.agents().items()}

    with stand_in(clouds.answer) as address:
        for name in [*clouds.polls, "none"]:
            config = {"cloud_metadata_url": f"http://{address}/"}
            fleet.add_agent(
                name, config=config | ({"cloud_notices": name} if name != "none" else {})
            )
        wait_until(lambda: min(clouds.polls.values()) > 1, "each cloud to be asked twice")
        assert not any(said().values())

        clouds.token, clouds.evicts = "second", True
        noticed = {
            "aws": "AWS will terminate this spot instance at 2030-01-02T03:04:05Z",
            "gcp": "Google Cloud has preempted this machine",
            "azure": "Azure will evict this machine",
            "none": "",
        }
        wait_until(lambda: said() == noticed, "the notices to be reported")

        clouds.evicts, clouds.scales_in = False, True
        left = dict.fromkeys(noticed, "") | {"aws": "AWS Auto Scaling will terminate this instance"}
        wait_until(lambda: said() == left, "the notices to be withdrawn")
