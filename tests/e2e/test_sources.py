"""What a job finds in its workspace: a working tree, or a registered repository at a ref."""

import pytest

pytestmark = pytest.mark.host_jobs_only

SHOW_NOTE = """
    jobs:
      look:
        run: echo "note $(cat note) at $(git rev-parse HEAD)"
    """


def seen(ctl, *arguments):
    return ctl.log(ctl.run(*arguments).id, "look").splitlines()


def test_a_working_tree_is_sent_as_it_is_on_disk(agent, ctl, project):
    for name in ("edited", "deleted", "script"):
        project.write(name, "committed")
    project.write(".gitignore", "ignored\n")
    file = project.pipeline("""
        jobs:
          look:
            run: |
              echo files *
              echo "$(cat edited) at $(git rev-parse HEAD)"
              test -x script
        """)
    commit = project.commit()
    project.write("edited", "uncommitted")
    project.write("untracked", "")
    project.write("ignored", "")
    (project.path / "deleted").unlink()
    (project.path / "script").chmod(0o755)
    before = project.git("status", "--porcelain"), project.git("for-each-ref")

    run = ctl.run(file)
    assert (run["commit"], run["dirty"], run["ref"]) == (commit, True, "refs/heads/main")
    lines = ctl.log(run.id, "look").splitlines()
    assert "files edited script untracked" in lines
    assert f"uncommitted at {commit}" in lines
    assert (project.git("status", "--porcelain"), project.git("for-each-ref")) == before


def test_each_job_gets_a_fresh_workspace(agent, ctl, project):
    project.write("note", "original")
    file = project.pipeline("""
        jobs:
          spoil:
            run: echo spoiled > note; touch litter
          look:
            needs: [spoil]
            run: echo * "$(cat note)"
        """)
    assert "note original" in seen(ctl, file)


def test_a_registered_repository_runs_at_a_ref_without_local_changes(agent, ctl, project):
    project.pipeline(SHOW_NOTE)
    project.write("note", "tagged")
    tagged = project.commit()
    project.git("tag", "--annotate", "--message=Release", "v1")
    project.git("switch", "--create", "topic")
    project.write("note", "on topic")
    topic = project.commit()
    project.git("switch", "main")
    project.write("note", "on main")
    main = project.commit()
    project.write("note", "uncommitted")
    ctl("repo", "add", "demo", project.path)

    run = (".buildml/ci.yml", "--repo", "demo")
    assert f"note on main at {main}" in seen(ctl, *run)
    assert f"note on topic at {topic}" in seen(ctl, *run, "--ref", "topic")
    assert f"note tagged at {tagged}" in seen(ctl, *run, "--ref", "v1")
    assert f"note tagged at {tagged}" in seen(ctl, *run, "--ref", tagged)

    newer = project.commit()
    assert f"note uncommitted at {newer}" in seen(ctl, *run)


def test_the_agent_keeps_a_mirror(agent, ctl, project):
    project.write("note", "first")
    project.pipeline(SHOW_NOTE)
    commit = project.commit()
    ctl("repo", "add", "demo", project.path)
    ctl.run(".buildml/ci.yml", "--repo", "demo")
    (mirror,) = agent.state_dir.glob("mirrors/*/objects")
    assert project.git("--git-dir", mirror.parent, "cat-file", "-t", commit) == "commit"


def test_repositories_are_added_listed_and_removed(ctl, project, tmp_path):
    project.commit()
    added = ctl.json("repo", "add", "demo", project.path)
    assert (added["name"], added["default_branch"]) == ("demo", "main")
    assert ctl.json("repo", "ls") == [added]
    assert str(project.path) in ctl("repo", "ls").text

    again = ("repo", "add", "demo", project.path, "--protect", "release/*")
    assert "demo" in ctl(*again, status=2).error
    assert ctl.json(*again, "--replace")["protected_refs"] == ["release/*"]
    assert "nowhere" in ctl("repo", "add", "other", tmp_path / "nowhere", status=2).error

    ctl("repo", "remove", "demo")
    assert ctl.json("repo", "ls") == []
    assert "demo" in ctl("repo", "remove", "demo", status=2).error


@pytest.mark.parametrize(
    ("file", "repo", "ref"),
    [
        (".buildml/ci.yml", "absent", "main"),
        (".buildml/ci.yml", "demo", "absent"),
        (".buildml/absent.yml", "demo", "main"),
    ],
    ids=["repository", "ref", "file"],
)
def test_what_is_not_there_is_named(ctl, project, file, repo, ref):
    project.pipeline(SHOW_NOTE)
    project.commit()
    ctl("repo", "add", "demo", project.path)
    assert "absent" in ctl("run", file, "--repo", repo, "--ref", ref, status=2).error
    assert ctl.json("ls") == []


def test_nothing_but_a_real_tag_passes_for_a_protected_one(ctl, project):
    project.pipeline(SHOW_NOTE)
    commit = project.commit()
    project.git("branch", "refs/tags/v9")
    ctl("repo", "add", "app", project.path, "--protect", "refs/tags/v*")
    for ref in ("v9", "refs/tags/v9", f"refs/tags/v1-1-g{commit[:9]}"):
        refused = ctl("plan", ".buildml/ci.yml", "--repo", "app", "--ref", ref, status=2)
        assert "has no branch, tag or commit" in refused.error
