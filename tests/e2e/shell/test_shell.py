"""Entering a job with `buildctl-ml shell`."""

import contextlib
import fcntl
import os
import pty
import pwd
import select
import struct
import subprocess
import termios

import pytest

from harness.engines import BUSYBOX
from harness.podman_pods import PodmanPods
from harness.process import is_alive
from harness.tools import environment, program
from harness.waiting import PATIENCE_SECONDS, wait_until


class Keyboard:
    """The client on a pseudo-terminal that can be typed at."""

    def __init__(self, ctl, *arguments):
        self._near, self.far = pty.openpty()
        self.resize(30, 90)
        self._seen = b""
        self.child = subprocess.Popen(
            [program("buildctl-ml"), *map(str, arguments)],
            stdin=self.far,
            stdout=self.far,
            stderr=self.far,
            env=environment(ctl.env | {"TERM": "vt100"}),
            start_new_session=True,
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.far, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def is_raw(self):
        return not termios.tcgetattr(self.far)[3] & termios.ICANON

    def type(self, keys, then):
        os.write(self._near, keys.encode())
        while then.encode() not in self._seen:
            assert select.select([self._near], [], [], PATIENCE_SECONDS)[0], self._seen
            self._seen += os.read(self._near, 65536)
        self._seen = self._seen.partition(then.encode())[2]

    def close(self):
        self.child.kill()
        self.child.wait()
        os.close(self._near)
        os.close(self.far)


def wait_for_hold(ctl, run):
    def held():
        return any(attempt["hold_end_time"] for attempt in ctl.show(run).job("build")["attempts"])

    wait_until(held, "the job to be held")


@pytest.fixture
def pods(fleet, podman):
    with contextlib.closing(PodmanPods(fleet, podman)) as started:
        yield started


@pytest.mark.parametrize("place", ["host", "podman", "docker", "pods"])
def test_a_person_mends_a_held_job(fleet, ctl, project, request, place):
    engine = None if place == "host" else request.getfixturevalue(place)
    reference = BUSYBOX
    if place == "pods":
        reference = request.getfixturevalue("registry").push("base:1", "plain")
    else:
        fleet.add_agent(engine=engine)
    image = "" if place == "host" else f"image: '{reference}', "
    user = pwd.getpwuid(os.geteuid()).pw_name if place == "host" else "root"
    file = project.pipeline(f"jobs: {{build: {{{image}env: {{WORD: mended}}, run: cat note}}}}")
    run = ctl.start(file, "--hold", "build")
    wait_for_hold(ctl, run)

    with contextlib.closing(Keyboard(ctl, "shell", run, "build")) as keys:
        keys.type("", then="will not be cached")
        wait_until(keys.is_raw, "the terminal to be raw")
        keys.type("echo $WORD > note; echo $TERM-$((6 * 7))\r", then="vt100-42")
        keys.type('echo "$USER:$LANG:${TMPDIR:+temp}"\r', then=f"{user}:C.UTF-8:temp")
        keys.resize(40, 120)
        keys.type("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; ", then="done")
        keys.type("sh -c 'echo resized-$((1)); exec sleep 300'\r", then="resized-1")
        keys.type("\x03", then="^C")
        keys.type("exit 7\r", then="exit 7")
        assert keys.child.wait(PATIENCE_SECONDS) == 7
        assert not keys.is_raw()

    data = os.urandom(1 << 20)
    script = 'cat; echo "$1" >&2; exit 5'
    piped = ctl("shell", run, "build", "--", "sh", "-c", script, "sh", "a $b", stdin=data, status=5)
    assert piped.data == data
    assert piped.error.endswith("\na $b\n")

    ctl("resume", run, "build")
    assert ctl.wait(run).attempt("build")["outcome"]["entered"]
    assert "mended" in ctl.log(run, "build").splitlines()
    assert "has ended" in ctl("shell", run, "build", status=2).error


def test_a_protected_build_is_guarded_audited_and_not_cached(fleet, agent, ctl, project, gate):
    project.pipeline(f"""
        jobs:
          build:
            cache: true
            secrets: [TOKEN]
            run: echo up; {gate.wait}
        """)
    project.commit()
    ctl("repo", "add", "demo", project.path, "--protect", "refs/heads/main")
    ctl("secret", "set", "TOKEN", "--repo", "demo", stdin=b"hush-hush")
    run = ctl.start(".buildml/ci.yml", "--repo", "demo")
    ctl.wait_for_log(run, "build", "up")
    ctl.wait_for_script(run, "build")

    token = ctl.json("token", "create", "ci", "--role", "submit")["secret"]
    refused = ctl("shell", run, "build", "--force", env={"BUILDML_TOKEN": token}, status=3)
    assert "only an admin" in refused.error
    assert "--force" in ctl("shell", run, "build", status=2).error
    assert "not held" in ctl("resume", run, "build", status=2).error
    assert ctl("shell", run, "build", "--force", stdin=b"echo $TOKEN").text == "***\n"
    audited = [entry["actor"] for entry in ctl.json("audit") if entry["action"] == "OpenShell"]
    assert sorted(audited) == ["admin", "admin", "ci"]

    def enter():
        keys = Keyboard(ctl, "shell", run, "build", "--force", "--", "sh", "-c", stay)
        keys.type("", then="inside")
        return contextlib.closing(keys)

    pid_file = fleet.folder / "pid"
    stay = f"echo $$ > {pid_file}; echo inside; exec sleep 300"
    with enter() as keys:
        keys.child.kill()
        wait_until(lambda: not is_alive(int(pid_file.read_text())), "the command to be hung up on")
    with enter() as keys:
        agent.stop()
        keys.type("", then="the job goes on")
        assert keys.child.wait(PATIENCE_SECONDS) == 3
    agent.start()
    with enter() as keys:
        gate.open()
        keys.type("", then="the job has ended")
    ctl.wait(run)
    assert ctl.json("cache", "ls") == []


def test_a_submit_token_enters_its_own_failed_job(fleet, agent, ctl, project):
    file = project.pipeline(f"jobs: {{build: {{image: '{BUSYBOX}', run: touch clue; false}}}}")
    project.commit()
    own, other = (
        {"BUILDML_TOKEN": ctl.json("token", "create", name, "--role", "submit")["secret"]}
        for name in ("own", "other")
    )
    run = int(ctl("run", file, "--hold-on-failure", "--detach", env=own).text)
    wait_for_hold(ctl, run)
    ctl("shell", run, "build", "--", "ls", env=other, status=3)
    looked = ctl("shell", run, "build", "--", "ls", env=own)
    assert looked.text == "clue\n"
    assert "cached" not in looked.error
    ctl("resume", run, "build", env=own)
    assert ctl.wait(run, status=1).job("build")["failure"] == "script"
