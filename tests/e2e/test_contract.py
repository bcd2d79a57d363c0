"""Each row of the table in docs/scripts.md: on a host, in both engines and a Pod, as two users."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.engines import no_engine
from harness.fleet import Agent
from harness.podman_pods import PodmanPods
from harness.tools import ROOT, Argument, program, unavailable
from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only

# A user that neither this machine nor the image knows.
NUMBER = 54321
MIB = 1 << 20
PYTHON = "/usr/bin/python3 -S"

# Comes before each check. $WHERE is "host", "podman" or "docker", and a Pod here is in Podman.
PRELUDE = """
same() { [ "$1" = "$2" ] || { echo "got '$1', and not '$2'"; exit 1; }; }
on_host() { [ "$WHERE" = host ]; }
either() { if on_host; then echo "$1"; else echo "$2"; fi; }
await() { until eval "$1"; do sleep 0.02; done; }
"""

# Three processes hold 130 MiB: 20 each of their own, 40 from before the forks, and 30 of shared
# memory. Each also maps a file of 100 MiB.
HOLD_MEMORY = """
import mmap, os, signal
MIB = 1 << 20
inherited = b"x" * (40 * MIB)
shared = mmap.mmap(-1, 30 * MIB)
with open("big", "w+b") as file:
    for _ in range(100):
        file.write(bytes(MIB))
    file.flush()
    mapped = mmap.mmap(file.fileno(), 0)
if os.fork():
    os.fork()
own = b"y" * (20 * MIB)
for at in range(0, len(shared), 4096):
    shared[at] = 1
mapped[::4096]
open(f"holding-{os.getpid()}", "w").close()
signal.pause()
"""


@dataclass(frozen=True)
class Step:
    """A check of the row `topic`, which must end with `status`, and have its peak within `mib`."""

    topic: str
    script: str
    status: int = 0
    mib: range | None = None
    timeout: str = "1m"
    working_directory: str = "."


def check(topic: str, *lines: str) -> Step:
    """Every line must succeed."""
    return Step(topic, "\n".join(f"{{ {line}; }} || exit" for line in lines))


START_DAEMON = "sleep 600 >/dev/null 2>&1 & echo $! >daemon"
DAEMON_LIVES = "grep -q '^State:.[RS]' /proc/$(cat daemon)/status"

BEHAVIOUR = [
    check(
        "User",
        'same "$(id -u) $USER $LOGNAME" "$WHO $NAME $NAME"',
        f'same "$({PYTHON} -c "import getpass; print(getpass.getuser())")" "$NAME"',
        '(on_host && [ "$WHO" != 0 ]) || same "$(whoami)" "$NAME"',
    ),
    check(
        "Home",
        'same "$(ls -A "$HOME")" ""',
        'touch "$HOME/kept"',
        'case $HOME/ in "$BUILDML_WORKSPACE"/*) false ;; esac',
        'on_host || same "$HOME" "$([ "$WHO" = 0 ] && echo /root || echo /buildml/home)"',
        'on_host || same "$(grep "^$NAME:" /etc/passwd | cut -d: -f6)" "$HOME"',
    ),
    check(
        "Workspace",
        'same "$PWD $(pwd -P)" "$BUILDML_WORKSPACE $BUILDML_WORKSPACE"',
        'on_host || same "$PWD" /workspace',
        'same "$(find . ! -user "$WHO")" ""',
        "! on_host || git status >/dev/null",
        "mkdir -p real/inside && ln -s real link",
    ),
    Step(
        "Working directory",
        'same "$PWD" "$BUILDML_WORKSPACE/link/inside"',
        working_directory="link/inside/",
    ),
    check(
        "Inputs",
        'same "$(stat -c %u "$BUILDML_INPUTS")" "$WHO"',
        'case $BUILDML_INPUTS in "$PWD"/*) false ;; esac',
        'on_host || same "$BUILDML_INPUTS" /buildml/inputs',
    ),
    check("New files", 'same "$(umask)" 0022'),
    check(
        "Temporary files",
        'same "$(ls -A "$TMPDIR")" ""',
        'touch "$TMPDIR/kept"',
        'same "$(cd "$TMPDIR" && pwd -P)" "$(either "${PWD%/*}/tmp" /tmp)"',
        # Bazel's sandbox hides all that is under /tmp.
        "case $TMPDIR in /tmp/*) false ;; esac",
        'echo "temp=$TMPDIR"',
    ),
    check(
        "Sockets",
        "[ ${#TMPDIR} -le 40 ]",
        f"""{PYTHON} -c 'import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])' \\
              "$TMPDIR/{"s" * 66}" """,
    ),
    check(
        "Shared memory",
        'rm "$(mktemp /dev/shm/contract.XXXXXX)"',
        'same "$([ "$(stat -c %d /dev/shm)" = "$HOST_SHM" ] && echo host)" "$(either host)"',
    ),
    check(
        "Shell",
        "case $- in *e*) ;; *) false ;; esac",
        "! command -v bash >/dev/null || [ -o pipefail ]",
        'same "$(sh -c "env" | grep ^SHELL=)" SHELL=/bin/sh',
    ),
    check(
        "Variables",
        'same "$CI ${AGENTS_OWN-unset}" "true unset"',
        '! on_host || same "$PATH" "$AGENTS_PATH"',
        '[ "$WHERE" = podman ] || ! env | grep -e ^TERM= -e ^container=',
    ),
    check("Locale", 'same "$LANG" C.UTF-8'),
    check(
        "Descriptors",
        "[ /dev/stdin -ef /dev/null ] && [ -p /dev/stdout ] && [ /dev/stdout -ef /dev/stderr ]",
        "echo >/dev/stdout && echo >/dev/stderr",
        # The fourth is the folder that ls reads.
        'same "$(ls /proc/self/fd | xargs)" "0 1 2 3"',
        "! (true </dev/tty) 2>/dev/null",
    ),
    check(
        "Signals",
        # Signals 32 and 33 are the C library's own.
        "mask() { echo $((0x$(grep ^$1: status | cut -f2) & 0x7fffffff)); }",
        "cat /proc/self/status >status",
        'same "$(mask SigIgn) $(mask SigBlk)" "0 0"',
        "cat /proc/self/status >status & wait",
        'same "$(mask SigIgn)" 6',
    ),
    check(
        "Orphans",
        "sh -c 'sleep 600 & echo $! >orphan'",
        "kill $(cat orphan)",
        "await '[ ! -e /proc/$(cat orphan) ]'",
    ),
    check("Between scripts", START_DAEMON, "cd real", "export MINE=1", "umask 0", "ulimit -n 99"),
    Step("Process group", "same $(cut -d' ' -f5 /proc/$$/stat) $$; kill 0; sleep 600", 143),
    Step("Process group", "kill -INT 0; sleep 600", 130),
    Step("Process group", "kill -KILL 0; sleep 600", 137),
    check("Process group", DAEMON_LIVES),
    Step("Exit status", "exit 42", 42),
    Step("Exit status", "kill -SEGV $$", 139),
    Step("Time limit", "sleep 600", 143, timeout="100ms"),
    check(
        "Between scripts",
        DAEMON_LIVES,
        '[ -e "$HOME/kept" ] && [ -e "$TMPDIR/kept" ]',
        'same "$PWD ${MINE-unset} $(umask)" "$BUILDML_WORKSPACE unset 0022"',
    ),
    check(
        "Open files",
        "hard=$(ulimit -H -n)",
        'same "$(ulimit -S -n)" $((hard < 524288 ? hard : 524288))',
    ),
    check("Core files", 'same "$(ulimit -S -c)" 0', 'ulimit -S -c "$(ulimit -H -c)"'),
    Step(
        "Peak memory",
        f"""{PYTHON} hold.py >/dev/null 2>&1 &
        await '[ "$(echo holding-* | wc -w)" = 3 ]'""",
        mib=range(128, 170),
    ),
    Step("Peak memory", "true", mib=range(128, 170)),
    check(
        "Peak memory",
        "holders=$(echo holding-* | sed s/holding-//g) && kill $holders && rm big",
        'for holder in $holders; do await "[ ! -e /proc/$holder ]"; done',
    ),
    Step("Peak memory", "true", mib=range(30)),
    Step(
        "Peak memory",
        """file=$(mktemp /dev/shm/contract.XXXXXX); exec 5>"$file"; rm "$file"
        dd if=/dev/zero bs=1M count=50 >&5; sleep 600 >/dev/null 2>&1 &""",
        mib=range(48, 80),
    ),
]

# For a job with half a CPU and 80 MiB.
LIMITS = [
    Step("Time limit", "trap '' TERM; sleep 600", 137, timeout="1s"),
    check(
        "CPUs",
        'same "$BUILDML_CPUS" 1',
        "cd /sys/fs/cgroup",
        "on_host || cat cpu.max cpu/cpu.cfs_quota_us 2>/dev/null | grep -w 50000 || false",
    ),
    check("Shared memory", "on_host || df -k /dev/shm | grep -w $((80 * 1024))"),
    check(
        "Memory limit",
        "status=0; dd if=/dev/zero of=/dev/null bs=100M count=1 || status=$?",
        'same $status "$(either 0 137)"',
    ),
]
FORK_TOO_MUCH = "for _ in $(seq 100); do sleep 600 & done; wait"

# The rows that the test checks in its own body.
CHECKED_BY_THE_TEST = {"Processes", "Cancelling", "Learned memory"}


def test_every_row_has_a_check_and_every_check_a_row():
    section = (ROOT / "docs/scripts.md").read_text().split("## The contract")[1].split("\n## ")[0]
    topics = re.findall(r"^\| (.+?) \|", section, re.M)[1:]
    assert sorted(topics) == sorted(
        {step.topic for step in BEHAVIOUR + LIMITS} | CHECKED_BY_THE_TEST
    )


class AwkwardAgent(Agent):
    """An agent that is started with settings which a script must not inherit."""

    become: tuple[Argument, ...] = ()

    def _launch(self, command: list[Argument], env: dict[str, str]) -> None:
        settings = 'umask 077; ulimit -Sn 1024; ulimit -Sc "$(ulimit -Hc)"; trap "" PIPE QUIT USR1'
        shell: list[Argument] = ["sh", "-c", f'{settings}; cd /; exec "$@" 7</dev/zero', "sh"]
        start = [*self.become, self.folder / "buildagent-ml"] if self.become else command[:1]
        super()._launch([*shell, *start, *command[1:]], env)


@pytest.fixture
def open_folder():
    """One that any user can reach, unlike pytest's."""
    with tempfile.TemporaryDirectory(prefix="contract-") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def start_agent(fleet, engine, user, folder):
    """Its state folder has a long path, through a symlink."""
    flags = ["--allow-host-jobs", "--cpus", 2, "--memory", "4Gi"]
    config = {"stop_grace": "1500ms", "max_processes": 64}
    agent = fleet.agents["one"] = AwkwardAgent(fleet, "one", flags, engine, config)
    agent.env["AGENTS_OWN"] = "leaked"
    agent.folder = folder
    home = folder / ("long" * 20)
    home.mkdir()
    (folder / "link").symlink_to(home)
    agent.state_dir = folder / "link/state"
    if user != 0:
        agent.become = ("setpriv", "--reuid", user, "--regid", user, "--clear-groups")
        agent.env["PATH"] = "/usr/bin:/bin"
        shutil.copy(program("buildagent-ml"), folder)
        agent.token_file = Path(shutil.copy(agent.token_file, folder))
        for path in (home, agent.token_file):
            os.chown(path, user, user)
    agent.start()
    return agent


def as_keys(step):
    return {
        "name": step.topic,
        "run": PRELUDE + step.script,
        "allow_failure": True,
        "timeout": step.timeout,
        "working_directory": step.working_directory,
    }


def broken_rows(ctl, run, job, steps):
    broken = []
    results = run.attempt(job)["outcome"]["steps"]
    assert len(results) >= len(steps)
    for step, result in zip(steps, results, strict=False):
        mib = result["peak_memory_bytes"] // MIB
        ran = result["state"] != "skipped"
        if not ran or result["exit_code"] != step.status or (step.mib and mib not in step.mib):
            broken.append(f"{step.topic}: {result['state']}, {result['exit_code']}, {mib} MiB")
    return "\n".join([*broken, ctl.log(run.id, job)]) if broken else ""


@pytest.fixture
def closing(fleet):
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


@pytest.mark.parametrize("user", [0, NUMBER])
@pytest.mark.parametrize("where", ["host", "podman", "docker", "pod"])
def test_the_contract(open_folder, fleet, ctl, project, closing, request, where, user):
    if os.geteuid() != 0:
        unavailable("root, to run jobs as root and as another user")
    on_host, in_pod = where == "host", where == "pod"
    where = "podman" if in_pod else where
    engine = no_engine() if on_host else request.getfixturevalue(where)
    image = "" if on_host else engine.make_image("toolbox")
    path = os.environ["PATH"]
    if in_pod:
        closing(PodmanPods(fleet, engine, image))
        image = request.getfixturevalue("registry").push("base:1", "plain")
    else:
        path = start_agent(fleet, engine, user if on_host else 0, open_folder).env.get("PATH", path)
    variables = {
        "WHERE": where,
        "WHO": str(user),
        "NAME": str(user or "root"),
        "HOST_SHM": str(Path("/dev/shm").stat().st_dev),
        "AGENTS_PATH": path,
    }
    shared = {"env": variables, "cache": False}
    if not on_host:
        shared |= {"image": image, "container": {"user": str(user)}}

    def pipeline(**jobs):
        whole = {name: shared | keys for name, keys in jobs.items()}
        return project.write(".buildml/ci.yml", json.dumps({"version": 1, "jobs": whole}))

    project.write("hold.py", HOLD_MEMORY)
    project.commit()
    file = pipeline(
        behaviour={"steps": [as_keys(step) for step in BEHAVIOUR]},
        limits={
            "runs_on": {"cpus": 0.5, "memory": "80Mi"},
            "steps": [*map(as_keys, LIMITS), {"run": FORK_TOO_MUCH}],
        },
    )
    first = ctl.run(file, status=1)
    assert not (broken := broken_rows(ctl, first, "behaviour", BEHAVIOUR)), broken
    assert not (broken := broken_rows(ctl, first, "limits", LIMITS)), broken
    outcome = first.attempt("behaviour")["outcome"]
    assert first.states["behaviour"] == "succeeded"
    peak = outcome["usage"]["peak_memory_bytes"]
    assert peak // MIB in range(128, 170)
    # Processes.
    limit = "its Pod's limit of processes" if in_pod else "limit of 64 processes"
    assert limit in first.attempt("limits")["outcome"]["message"]

    # Cancelling.
    script = f"""{PRELUDE}
        sh -c 'trap "true >$TMPDIR/told; exit" TERM; sleep 600 & true >ready; wait' &
        trap "wait $! || true; exit 7" TERM; {START_DAEMON}
        await '[ -e ready ]'; echo started; wait"""
    last = f'[ -e "$TMPDIR/told" ] && ! {DAEMON_LIVES} && echo "$BUILDML_RESULT with the files"'
    number = ctl.start(pipeline(behaviour={"run": script, "finally": last}))
    ctl.wait_for_log(number, "behaviour", "started")
    ctl("cancel", number)
    second = ctl.wait(number, status=1).attempt("behaviour")
    assert second["outcome"]["steps"][0]["exit_code"] == 7
    assert "cancelled with the files" in ctl.log(number, "behaviour").splitlines()
    # Learned memory.
    assert second["grant"]["memory_bytes"] == peak

    if on_host:
        link = Path(re.findall(r"^temp=(.+)", ctl.log(first.id, "behaviour"), re.M)[0]).parent
        wait_until(lambda: not link.is_symlink(), "the link to the temporary files to be removed")
