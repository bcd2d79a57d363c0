"""`buildctl-ml profile`, and the other places that report a job's compiler calls."""

import json
import re

from harness.waiting import wait_until

BUILD = """
    jobs:
      build:
        cache: true
        compile: {verify: 0%}
        sources: ["*.c", "*.h"]
        run: for unit in *.c; do gcc -O1 -c "$unit"; done
        outputs: [one.o]
    """


def write_sources(project):
    project.write("shape.h", "#define SIDE 1\n")
    project.write("one.c", '#include "shape.h"\nint one(void) { return SIDE; }\n')
    project.write("two.c", "int two(void) { return 2; }\n")
    return project.pipeline(BUILD)


def verdicts(profile):
    (host,) = profile["hosts"]
    return {call["unit"]: call["verdict"] for call in host["calls"]}


def test_a_profile_says_what_was_compiled_and_why(fleet, ctl, project, tmp_path):
    fleet.add_agent()
    file = write_sources(project)
    cold = ctl.run(file)
    assert verdicts(ctl.json("profile", cold.id, "build")) == {"one.c": "miss", "two.c": "miss"}

    project.write("shape.h", "#define SIDE 2\n")
    warm = ctl.run(file)
    text = ctl("profile", warm.id, "bui", "--trace", tmp_path / "trace.json").text
    assert re.search(r"calls +1 hit \(50%\), 1 miss\n", text)
    assert re.search(r"miss +1 +a header changed +\S*shape\.h \(1\)", text)
    assert re.search(r"SLOWEST .*\none\.c +miss .*\ntwo\.c +hit ", text)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    bars = {event["name"]: event["cat"] for event in events if event["ph"] == "X"}
    assert (bars["one.c"], bars["two.c"]) == ("miss", "hit") and "span" in bars.values()

    assert re.search(r"build +1 hit \(50%\), 1 miss; compiled for ", ctl("show", warm.id).text)
    assert "compile: 1 hit (50%)" in fleet.server.get(
        f"/runs/{warm.id}/jobs/0", fleet.server.token()
    )
    assert re.search(r"Compiler cache +1 hit, ", ctl("provenance", "get", warm.id).text)
    assert 'buildml_compile_calls_total{role="job",verdict="miss"} 3\n' in fleet.server.metrics()

    cached = ctl.run(file)
    assert cached.job("build")["cached"]
    assert "the earlier build whose result it took" in ctl("profile", cached.id, "build").text
    assert verdicts(ctl.json("profile", cached.id, "build")) == {"one.c": "miss", "two.c": "hit"}

    fresh = ctl.run(file, "--no-cache")
    assert set(verdicts(ctl.json("profile", fresh.id, "build")).values()) == {"miss"}

    project.pipeline(BUILD.replace("0%", "100%"))
    verified = ctl.run(file)
    assert "compile.verify was added" in ctl("why", verified.id, "build").text
    assert re.search(r"verified +2 calls", ctl("profile", verified.id, "build").text)


def test_an_evicted_profile_leaves_its_sums(fleet, ctl, project, tmp_path):
    fleet.add_agent()
    run = ctl.run(write_sources(project))
    ctl("cache", "evict", "--compiles", "--all")
    said = ctl("profile", run.id, "build")
    assert "0 hits, 2 misses" in said.text and "only its sums remain" in said.error
    assert ctl.json("profile", run.id, "build")["hosts"][0]["calls"] is None
    ctl("profile", run.id, "build", "--trace", tmp_path / "trace.json", status=2)
    assert not (tmp_path / "trace.json").exists()


def test_each_attempt_has_its_own_profile_and_its_text_steers_no_terminal(fleet, ctl, project):
    fleet.add_agent()
    project.write("a\x1b[2J.c", "int a;\n")
    project.write("broken.c", "int\n")
    file = project.pipeline("""
        jobs:
          build: {compile: true, retry: {script: 1}, run: "gcc -c a*.c; gcc -c broken.c"}
        """)
    run = ctl.run(file, status=1)
    first = ctl("profile", run.id, "build", "--attempt", 1).text
    assert re.search(r"a\\x1b\[2J\.c +miss", first) and "\x1b" not in first
    assert re.search(r"FAILED .*\nbroken\.c +failed", first)
    assert "1 hit (100%), 0 misses, 1 failed" in ctl("profile", run.id, "build").text
    assert "has had 2 attempts" in ctl("profile", run.id, "build", "--attempt", 3, status=2).error


def test_a_job_with_no_profile_says_why(fleet, ctl, project, gate):
    fleet.add_agent()
    file = project.pipeline(f"""
        jobs:
          plain: {{run: "true"}}
          idle: {{compile: true, run: "true"}}
          slow:
            needs: [plain, idle]
            compile: true
            run: {gate.wait}
          later: {{needs: slow, compile: true, run: "true"}}
        """)
    run = ctl.start(file)
    ctl.wait_for_job(run, "slow", "running")
    for job, why in {
        "plain": '"compile: true" in the job turns it on',
        "slow": "is still running",
        "later": "has not started",
        "l": "later",
    }.items():
        assert why in ctl("profile", run, job, status=2).error
    assert "no compiler calls" in ctl("profile", run, "idle").text
    gate.open()
    ctl.wait(run)


def test_a_helper_that_its_job_outran_is_profiled_and_counted(fleet, ctl, project, gate, tmp_path):
    for name in ("a", "b"):
        fleet.add_agent(name)
    write_sources(project)
    file = project.pipeline(f"""
        jobs:
          build:
            compile: {{hosts: 2}}
            run: |
              if [ "$BUILDML_HELPER" ]; then gcc -c two.c; touch {tmp_path}/helped; sleep 600; fi
              {gate.wait}
              gcc -c one.c; gcc -c two.c
        """)
    run = ctl.start(file)
    wait_until((tmp_path / "helped").exists, "the helper to compile")
    gate.open()
    (helper,) = ctl.wait(run).attempt("build")["helpers"]
    counted = 'buildml_compile_calls_total{role="helper",verdict="miss"} 1\n'
    wait_until(lambda: counted in fleet.server.metrics(), "the helper to report")

    text = ctl("profile", run, "build", "--trace", tmp_path / "trace.json").text
    assert re.search(rf"\n{helper['agent']} +compiled 1 unit in .*; stopped: .*\n +two\.c\n", text)
    assert re.search(rf"\ntwo\.c +miss .* {helper['agent']}\n", text)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len({event["pid"] for event in events if event["name"] == "two.c"}) == 2
    assert f"  helper {helper['agent']}  " in ctl("show", run).text
