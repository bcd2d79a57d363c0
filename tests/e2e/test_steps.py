"""Jobs with steps, on the host and in an image that has only BusyBox."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from harness.engines import BUSYBOX
from harness.waiting import wait_until


@pytest.fixture(params=["host", "podman"])
def place(request, fleet):
    """Adds an agent, and gives it with the key that puts a job in the place."""
    on_host = request.param == "host"
    engine = None if on_host else request.getfixturevalue(request.param)
    agent = fleet.add_agent(engine=engine)
    return agent, "cache: false" if on_host else f"image: {BUSYBOX}"


def steps_of(attempt):
    steps = attempt["outcome"]["steps"] if attempt["outcome"] else attempt["steps"]
    return {step["name"]: step for step in steps}


def states_of(attempt):
    return {name: step["state"] for name, step in steps_of(attempt).items()}


def printed(ctl, run, step, *flags):
    """The lines of one step, without buildml's own."""
    lines = ctl("logs", run, "job", "--step", step, *flags).text.splitlines()
    return [line for line in lines if not line.startswith("buildml: ")]


def test_steps_pass_things_on_and_a_failure_shows_its_own_output(place, ctl, project):
    ctl("secret", "set", "TOKEN", stdin=b"tok-en-value")
    file = project.pipeline(
        r"""
        jobs:
          job:
            PLACE
            env: {WHO: job}
            steps:
              - id: first
                run: |
                  mkdir -p tools sub; echo 'echo from-tool' >tools/tool; chmod +x tools/tool
                  echo "$PWD/tools" >>"$BUILDML_PATH"
                  printf 'WHO=passed\r\nLINES<<E\na\nb\nE' >>"$BUILDML_ENV"
                  echo "nasty=\$(touch ran) 'q\" ;" >"$BUILDML_OUTPUT"
                  sleep 600 >/dev/null 2>&1 & echo $! >daemon
                  printf 'no newline %s' "${T-unset}"
              - name: second
                if: env.WHO == 'passed' && steps.first.outputs.nasty
                env: {T: "${{ secrets.TOKEN }}", OWN: "${{ env.WHO }}!"}
                working_directory: sub
                run: |
                  tool; echo "${PWD##*/} $OWN $T" $LINES
                  echo "${{ steps.first.outputs.nasty }}" '${{ steps.first.outputs.nasty }}'
                  test ! -e ran; echo "version=2" >"$BUILDML_OUTPUT"
              - {id: slow, run: sleep 600, timeout: 200ms, allow_failure: true}
              - {name: lost, run: "true", working_directory: none, allow_failure: true}
              - {name: garbled, run: echo garbage >>"$BUILDML_ENV", allow_failure: true}
              - name: crash
                run: |
                  kill -0 "$(cat daemon)"
                  echo "${T-unset}${TOKEN-} ${{ steps.slow.outcome }} ${{ steps.slow.conclusion }}"
                  echo the error; kill -ILL $$
              - {name: never, run: echo never}
              - {name: alert, if: failure() && !cancelled(), run: seq 30}
            finally: echo "$BUILDML_RESULT $WHO"; seq 30
        """.replace("PLACE", place[1])
    )
    report = ctl("run", file, status=1).text
    assert 'step "crash" exited with status 132 (SIGILL' in report
    assert "| the error" in report and "| 30" not in report

    run = ctl.json("ls")[0]["id"]
    shown = ctl.show(run)
    assert states_of(shown.attempt("job")) == {
        **dict.fromkeys(["first", "second", "alert", "finally"], "succeeded"),
        **dict.fromkeys(["slow", "lost", "garbled", "crash"], "failed"),
        "never": "skipped",
    }
    steps = steps_of(shown.attempt("job"))
    assert steps["slow"]["message"] == "ran past its time limit of 200ms"
    assert steps["slow"]["run_time"] >= 0.2 and steps["first"]["peak_memory_bytes"] > 0
    assert "working_directory" in steps["lost"]["message"]
    assert "line 1 of $BUILDML_ENV" in steps["garbled"]["message"]
    nasty = "$(touch ran) 'q\" ;"
    assert shown.job("job")["values"] == {"nasty": nasty, "version": "2"}
    assert re.search(r"3 slow +failed .*; allowed to fail", ctl("show", run).text)

    assert printed(ctl, run, 1) == ["no newline unset"]
    assert printed(ctl, run, "SEC") == ["from-tool", "sub passed! *** a b", f"{nasty} {nasty}"]
    assert printed(ctl, run, "crash") == ["unset failure success", "the error"]
    assert printed(ctl, run, "alert", "--tail", 2) == ["29", "30"]
    assert printed(ctl, run, "finally")[0] == "failure passed"
    assert "the steps are" in ctl("logs", run, "job", "--step", "absent", status=2).error

    stamped = [line.split(" ", 1) for line in ctl("logs", run, "--timestamps").text.splitlines()]
    assert [line for _, line in stamped] == ctl.log(run, "job").splitlines()
    times = [datetime.fromisoformat(time) for time, _ in stamped]
    assert times == sorted(times) and times[-1] - times[0] >= timedelta(seconds=0.19)
    assert abs(datetime.now(UTC) - times[0]) < timedelta(hours=1)


def test_steps_outlive_their_agent_and_clean_up_after_a_cancel(place, ctl, project):
    agent, key = place
    agent.stop()
    agent.config = {"finally_timeout": "3s"}
    agent.start()
    file = project.pipeline(f"""
        jobs:
          job:
            {key}
            steps:
              - {{name: first, run: echo one}}
              - {{name: long, run: echo waiting; sleep 600}}
              - {{name: next, run: echo never}}
              - {{name: alert, if: failure(), run: echo never}}
              - {{name: tidy, if: cancelled(), run: echo tidied}}
              - {{name: stuck, if: always(), run: sleep 600}}
              - {{name: late, if: always(), run: echo never}}
            finally: echo "$BUILDML_RESULT"
        """)
    run = ctl.start(file)
    follower = ctl.spawn("logs", run, "job", "--step", "long", "--follow")
    ctl.wait_for_log(run, "job", "waiting")
    wait_until(lambda: "step 2/8: long" in ctl("show", run).text, "the step to be shown")
    agent.kill()
    agent.start()
    ctl("cancel", run)

    assert follower.wait().text.splitlines()[:2] == ["buildml: step 2 of 8: long", "waiting"]
    assert "tid" not in follower.data.decode()
    attempt = ctl.wait(run, status=1).attempt("job")
    assert (attempt["number"], attempt["outcome"]["failure"]) == (1, "cancelled")
    assert states_of(attempt) == {
        **dict.fromkeys(["first", "tidy", "finally"], "succeeded"),
        **dict.fromkeys(["next", "alert", "late"], "skipped"),
        "long": "cancelled",
        "stuck": "failed",
    }
    assert printed(ctl, run, "finally") == ["cancelled"]


def test_a_job_is_held_at_its_failed_step_with_what_was_passed_on(place, ctl, project):
    file = project.pipeline(f"""
        jobs:
          job:
            {place[1]}
            steps:
              - run: echo WORD=mended >>"$BUILDML_ENV"
              - {{name: check, run: exit 3}}
              - {{name: after, if: always(), run: cat note}}
        """)
    run = ctl.start(file, "--hold-on-failure")
    wait_until(lambda: any(a["hold_end_time"] for a in ctl.show(run).job("job")["attempts"]), "it")
    ctl("shell", run, "job", "--", "sh", "-c", "echo $WORD >note")
    ctl("resume", run, "job")
    assert ctl.wait(run, status=1).attempt("job")["outcome"]["exit_code"] == 3
    assert printed(ctl, run, "after") == ["mended"]


def test_the_tail_of_a_plain_job_leaves_out_its_finally(place, ctl, project):
    file = project.pipeline(f"""
        jobs:
          job:
            {place[1]}
            run: seq 20000; printf 'the error'; exit 1
            finally: echo " $BUILDML_RESULT"; seq 30
        """)
    assert "| 20000\n  | the error\n  its output" in ctl("run", file, status=1).text
    assert "the error failure" in ctl.log(ctl.json("ls")[0]["id"], "job").splitlines()


@pytest.mark.host_jobs_only
def test_steps_are_cached_and_keep_secrets_out_of_values(agent, ctl, project):
    text = """
        jobs:
          job:
            cache: true
            sources: []
            steps:
              - id: mint
                name: NAME
                run: echo ::add-mask::minted-token; echo token=minted-token >"$BUILDML_OUTPUT"
              - run: test "READ" = minted-token
        """
    reading = text.replace("READ", "${{ steps.mint.outputs.token }}")
    assert ctl.run(project.pipeline(reading)).job("job")["values"] == {}
    assert ctl.run(project.pipeline(reading.replace("NAME", "renamed"))).job("job")["cached"]
    unread = ctl.run(project.pipeline(text), status=1).job("job")
    assert "the output token holds a secret" in unread["reason"] and unread["values"] == {}


@pytest.mark.host_jobs_only
def test_no_way_of_writing_a_secret_gets_it_stored(agent, ctl, project):
    ctl("secret", "set", "TOKEN", stdin=b"9c2VjcmV0MTIz==")
    ctl("secret", "set", "LOGIN", stdin=b'{"user": "robot", "password": "9c2VjcmV0"}')
    file = project.pipeline("""
        jobs:
          part:
            steps:
              - env:
                  PART: ${{ fromJSON(secrets.LOGIN).password }}
                  CHOICE: ${{ secrets.LOGIN && 'present' || 'absent' }}
                run: echo "$PART $CHOICE"
          as-name:
            steps:
              - env: &token {T: "${{ secrets.TOKEN }}"}
                run: echo "$T" >>"$BUILDML_ENV"
              - {if: always(), env: *token, run: echo "$T" >>"$BUILDML_OUTPUT"}
          unended:
            steps:
              - name: mint
                run: sleep 600 & printf ::add-mask::minted
              - {name: use, run: echo next; echo minted}
          late:
            steps:
              - name: mint
                run: |
                  exec > >(tac); sleep 600 &
                  echo ::add-mask::minted; echo token=minted >"$BUILDML_OUTPUT"
          unread:
            steps:
              - id: mint
                run: echo ::add-mask::minted; printf '%s=minted\\n' a b >"$BUILDML_OUTPUT"
              - {if: git.tag, run: "echo ${{ steps.mint.outputs.a }}"}
              - env: {T: "${{ git.tag && steps.mint.outputs.b || 'none' }}"}
                run: test "$T" = none; if env | grep -q mint''ed; then exit 1; fi
        """)
    run = ctl.run(file, status=1)
    assert "9c2VjcmV0" not in str(run) + ctl.log(run.id, "as-name")
    assert ctl.log(run.id, "part").splitlines()[-1] == "*** present"
    assert "has a secret where a variable's name belongs" in run.job("as-name")["reason"]
    assert "an output holds a secret" in ctl.log(run.id, "as-name")
    assert ctl.log(run.id, "unended").splitlines()[-2:] == ["next", "***"]
    assert "holds a value that the job masked" in run.job("late")["reason"]
    assert run.job("unread")["state"] == "succeeded"
    assert run.job("late")["values"] == run.job("unread")["values"] == {}
