"""Processes that still write to a job's log when its script has ended."""

import pytest

from harness.engines import BUSYBOX

# What "exec > >(FILTER) 2>&1" does, in a way that BusyBox's shell knows too.
PRELUDE = 'through() { rm -f pipe; mkfifo pipe; sh -c "$1" <pipe & exec >pipe 2>&1; }\n'


@pytest.fixture(params=["host", "podman", "docker"])
def log_of(request, fleet, ctl, project):
    """Runs a job that fails, and returns the lines of its log."""
    on_host = request.param == "host"
    fleet.add_agent(engine=None if on_host else request.getfixturevalue(request.param))

    def run(script, last=""):
        project.write("run.sh", PRELUDE + script)
        project.write("finally.sh", PRELUDE + last)
        image = "" if on_host else f"image: {BUSYBOX}, "
        more = ", finally: . ./finally.sh" if last else ""
        file = project.pipeline(f"jobs:\n  job: {{{image}run: . ./run.sh{more}}}")
        ended = ctl.run(file, status=1)
        assert (ended.job("job")["failure"], len(ended.job("job")["attempts"])) == ("script", 1)
        return ctl.log(ended.id, "job").splitlines()[:-1]

    return run


def test_lagging_filters_pass_everything_on_in_order(log_of):
    run = "through 'sleep 1.5; cat'; seq 3; echo error; exit 1"
    last = "echo finally; through 'sleep 0.3; cat'; echo tidied"
    assert log_of(run, last) == ["1", "2", "3", "error", "finally", "tidied"]


def test_a_daemon_neither_holds_the_job_nor_costs_it_a_filters_output(log_of):
    # The daemon keeps the input of sort open, and sort prints only when that ends.
    run = "through sort; sleep 1000 & echo b; echo a; exit 1"
    assert log_of(run) == ["a", "b"]


def test_a_daemon_lives_until_finally_has_run(log_of):
    run = "while :; do echo tick; sleep 0.1; done & echo $! >pid; exit 1"
    assert "alive" in log_of(run, 'kill -0 "$(cat pid)"; echo alive')


@pytest.mark.parametrize("log_of", ["host", "podman"], indirect=True)
def test_a_filter_that_never_ends_is_killed(log_of):
    lines = log_of("through 'cat; exec sleep 1000'; echo error; exit 1")
    assert lines[0] == "error"
    assert "did not end in time, and was killed" in lines[1]


@pytest.mark.parametrize("place", ["host", "podman"])
def test_a_cancelled_job_keeps_what_its_filter_holds(agent, ctl, project, place):
    # The second filter outlives its input, and so needs its SIGTERM.
    script = """
        exec 3>&1
        through sort
        echo held
        sleep 1000 | sh -c 'trap "echo stopped; exit" TERM; echo started
                            while :; do sleep 0.1; done' >&3 2>/dev/null
        """
    project.write("run.sh", PRELUDE + script)
    image = "" if place == "host" else f"image: {BUSYBOX}, "
    run = ctl.start(project.pipeline(f"jobs:\n  job: {{{image}run: . ./run.sh}}"))
    ctl.wait_for_log(run, "job", "started")
    ctl("cancel", run)
    ctl.wait(run, status=1)
    assert {"held", "stopped"} <= set(ctl.log(run, "job").splitlines())
