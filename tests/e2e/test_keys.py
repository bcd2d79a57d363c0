"""What makes a job miss the cache, what does not, and how `plan` and `why` tell."""

import json

from harness.caching import built, planned, register, verdicts, why
from harness.tools import execute

NATIVE = """
    jobs:
      build:
        cache: true
        sources: [csrc/, "!csrc/*.md"]
        run: echo holds $(find . ! -type d | sort); cat csrc/a.c > lib.so
        outputs: [lib.so]
    """


def native(ctl, project):
    """Builds NATIVE once from a registered repository, and returns the arguments of its run."""
    project.pipeline(NATIVE)
    project.write("csrc/a.c", "one")
    project.write("csrc/notes.md", "one")
    project.write("README", "one")
    arguments = register(ctl, project)
    assert "holds ./csrc/a.c\n" in ctl.log(ctl.run(*arguments).id, "build")
    return arguments


def test_each_setting_in_the_key_causes_a_miss_and_no_other_does(fleet, ctl, project):
    fleet.add_agent(labels={"rack": "a"})
    job = {
        "cache": True,
        "sources": [],
        "env": {"CC": "gcc", "TRACE": "1"},
        "unkeyed": ["TRACE"],
        "run": "touch a b",
        "outputs": ["a"],
    }

    def pipeline(**changes):
        return project.pipeline("jobs: " + json.dumps({"build": job | changes}))

    ctl.run(pipeline())
    for changes, reason in [
        ({"run": "touch b a"}, 'run changed from "touch a b" to "touch b a"'),
        ({"finally": "true"}, "finally was added"),
        ({"env": {"CC": "clang", "TRACE": "1"}}, 'env CC changed from "gcc" to "clang"'),
        ({"unkeyed": []}, "env TRACE was added"),
        ({"outputs": ["b"]}, "outputs changed"),
        ({"runs_on": {"labels": {"rack": "a"}}}, "label rack was added"),
    ]:
        assert planned(ctl, pipeline(**changes)).startswith(f"run: since run 1: {reason}")
    for runs_on in ({"arch": "aarch64"}, {"arch": "x86_64"}), ({"accelerator": {"kind": "tpu"}},):
        found = [planned(ctl, pipeline(runs_on=choice)) for choice in runs_on]
        assert sum(verdict.startswith("no_agent") for verdict in found) == 1

    unkeyed = pipeline(
        env={"TRACE": "2", "CC": "gcc"},
        runs_on={"cpus": 64, "memory": "1Gi"},
        timeout="1m",
        priority=5,
        retry={"script": 1},
        caches={"ccache": "ccache"},
    )
    assert built(ctl.run(unkeyed)) == set()
    renamed = project.pipeline("jobs: " + json.dumps({"renamed": job}), name="other")
    assert built(ctl.run(renamed)) == set()

    pipeline()
    assert planned(ctl, *register(ctl, project, "another")).startswith("run:")


def test_a_docs_commit_a_rebase_and_a_revert_are_hits(agent, ctl, project):
    arguments = native(ctl, project)
    project.git("switch", "--create", "topic")
    project.write("csrc/a.c", "two")
    project.commit()
    assert built(ctl.run(*arguments, "--ref", "topic")) == {"build"}

    project.git("switch", "main")
    project.write("README", "two")
    project.write("csrc/notes.md", "two")
    project.commit()
    assert built(ctl.run(*arguments)) == set()

    before = project.git("rev-parse", "topic")
    project.git("rebase", "main", "topic")
    rebased = ctl.run(*arguments, "--ref", "topic")
    assert (built(rebased), rebased["commit"] != before) == (set(), True)

    project.git("revert", "--no-edit", "HEAD")
    reverted = ctl.run(*arguments, "--ref", "topic")
    assert built(reverted) == set()
    assert "built by build of run 1" in why(ctl, reverted.id, "build")


def test_why_names_the_changed_path_mode_or_symlink(agent, ctl, project):
    arguments = native(ctl, project)
    source, link = project.path / "csrc/a.c", project.path / "csrc/link"

    def misses_for(reason):
        project.commit()
        run = ctl.run(*arguments)
        assert built(run) == {"build"}
        cache = ctl.json("why", run.id, "build")["cache"]
        assert (cache["nearest_run_id"], cache["differences"]) == (run.id - 1, [reason])
        assert reason in why(ctl, run.id, "build")

    source.write_text("two")
    misses_for("source csrc/a.c changed")
    source.chmod(0o755)
    misses_for("source csrc/a.c changed mode from 100644 to 100755")
    link.symlink_to("a.c")
    misses_for("source csrc/link was added")
    link.unlink()
    link.symlink_to("./a.c")
    misses_for("source csrc/link changed")
    link.unlink()
    link.write_text("./a.c")  # The same git object as the symlink's.
    misses_for("source csrc/link changed mode from 120000 to 100644")


def test_without_sources_the_commit_its_tags_and_local_changes_count(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          whole:
            cache: true
            run: echo "version $(git describe --tags --always --dirty)"
          part:
            cache: true
            sources: [.buildml/]
            run: "true"
        """)
    project.write("README", "one")
    arguments = register(ctl, project)
    ctl.run(*arguments)
    assert built(ctl.run(*arguments)) == built(ctl.run(file)) == set()

    project.git("tag", "--annotate", "--message=Release", "v1")
    tagged = ctl.run(*arguments)
    assert built(tagged) == {"whole"}
    assert "version v1\n" in ctl.log(tagged.id, "whole")
    assert "tag v1 was added" in why(ctl, tagged.id, "whole")
    assert built(ctl.run(file)) == set()

    project.write("README", "two")
    dirty = ctl.run(file)
    assert built(dirty) == {"whole"}
    assert "source README changed" in why(ctl, dirty.id, "whole")
    assert built(ctl.run(file)) == set()

    project.commit()
    assert built(ctl.run(*arguments)) == {"whole"}


def test_a_variable_that_asks_for_the_commit_keys_it(agent, ctl, project):
    project.pipeline("""
        jobs:
          build:
            cache: true
            sources: []
            env: {COMMIT: "${{ git.commit }}"}
            run: "true"
        """)
    arguments = register(ctl, project)
    ctl.run(*arguments)
    project.commit()
    assert "env COMMIT changed" in planned(ctl, *arguments)


def test_a_rerun_with_the_same_bytes_reruns_nothing_after_it(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          build:
            cache: true
            sources: [a.c]
            run: head -1 a.c > lib.so; cp a.c build.log
            outputs: [lib.so, build.log]
          test:
            cache: true
            needs: [{job: build, files: [lib.so]}]
            sources: []
            run: cat "$BUILDML_INPUTS/build/lib.so"
        """)
    project.write("a.c", "code\n")
    assert verdicts(ctl, file) == {"build": "run", "test": "unknown"}
    ctl.run(file)
    assert verdicts(ctl, file) == {"build": "cached", "test": "cached"}
    project.write("a.c", "code\ncomment\n")
    assert built(ctl.run(file)) == {"build"}
    project.write("a.c", "other code\n")
    run = ctl.run(file)
    assert built(run) == {"build", "test"}
    assert "input build/lib.so changed" in why(ctl, run.id, "test")


def test_plan_gives_each_verdict_and_starts_nothing(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          done: {cache: true, sources: [], run: "true"}
          next: {needs: [done], run: "true"}
          later: {needs: [next], run: "true"}
          huge: {needs: [next], runs_on: {cpus: 512}, run: "true"}
          unwanted: {if: false, run: "true"}
          after: {needs: [unwanted], run: "true"}
          broken: {image: localhost/buildml-absent:1, run: "true"}
        """)
    ctl.run(file, "--only", "done")
    assert verdicts(ctl, file) == {
        "done": "cached",
        "next": "run",
        "later": "unknown",
        "huge": "no_agent",
        "unwanted": "skipped",
        "after": "skipped",
        "broken": "error",
    }
    assert verdicts(ctl, file, "--only", "done", "--no-cache") == {"done": "run"}
    assert "localhost/buildml-absent:1 was not found" in ctl("plan", file).text
    assert len(ctl.json("ls")) == 1


def test_a_source_that_matches_nothing_starts_nothing(ctl, project):
    project.write("csrc/a.c", "")
    file = project.pipeline("""
        params:
          extra: {type: boolean, default: true}
        jobs:
          first: {if: params.extra, run: "true"}
          build:
            needs: [first]
            sources: [csrc/, crsc/]
            run: "true"
        """)
    for command in ("run", "plan"):
        error = ctl(command, file, status=2).error
        assert "ci.yml:8:" in error
        assert '"crsc/" matches no file' in error
    assert ctl.json("ls") == []
    assert ctl.run(file, "-p", "extra=false").states["build"] == "skipped"


def test_a_source_named_by_an_upstream_job_is_checked_in_its_turn(agent, ctl, project):
    file = project.pipeline("""
        jobs:
          choose:
            run: echo folder=absent >> "$BUILDML_OUTPUT"
          build:
            needs: [choose]
            sources: ["${{ needs.choose.outputs.folder }}"]
            run: "true"
        """)
    job = ctl.run(file, status=1).job("build")
    assert (job["failure"], job["attempts"]) == ("setup", [])
    assert '"absent" matches no file' in job["reason"]


def test_a_tree_with_many_tags_is_sent_once(fleet, ctl, project):
    commit = "commit refs/heads/main\ncommitter A <a@example.invalid> {0} +0000\ndata 0\n"
    tag = "reset refs/tags/v{0}\nfrom refs/heads/main\n"
    history = "".join((commit + tag).format(number) for number in range(1, 301))
    execute(["git", "fast-import"], cwd=project.path, stdin=history.encode())
    file = project.pipeline("jobs: {build: {run: 'true'}}")
    ctl("plan", file)
    packs = set(fleet.server.data_dir.glob("git/*/objects/pack/*.pack"))
    ctl("plan", file)
    assert set(fleet.server.data_dir.glob("git/*/objects/pack/*.pack")) == packs != set()
