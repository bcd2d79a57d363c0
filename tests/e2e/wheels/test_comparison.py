"""`diff`, `wheel.max_growth`, and naming runs as `latest`."""

import random
import shutil

import pytest
from wheel_makers import add_cuda_code, make_wheel

pytestmark = pytest.mark.host_jobs_only


def put_wheel(project, version, code, **sizes):
    """Commits a wheel that has GPU code, and a file of each size that does not compress."""
    library = project.path.parent / "library"
    shutil.copy("/bin/true", library)
    add_cuda_code(library, *code)
    files = {f"demo/{name}": random.Random(0).randbytes(size) for name, size in sizes.items()}
    shutil.rmtree(project.path / "dist", ignore_errors=True)
    make_wheel(project.path / "dist", files | {"demo/a.so": library.read_bytes()}, version=version)
    project.commit()


def test_growth_is_limited_explained_and_accepted(agent, ctl, project):
    project.pipeline("""
        params: {most: {default: 10%}}
        jobs:
          build:
            cache: true
            sources: [dist]
            run: ls dist > list.txt
            outputs: [dist/*.whl, list.txt]
            wheel: {max_growth: "${{ params.most }}"}
          test: {needs: [build], sources: [], run: "true"}
        """)
    put_wheel(project, "1.0.dev1", ["sm_70", "sm_80"], old=100, data=100_000)
    ctl("repo", "add", "demo", project.path, "--grant", "host_jobs=all")
    main = (".buildml/ci.yml", "--repo", "demo")
    assert "no protected build to compare with" in ctl.run(*main).job("build")["reason"]

    project.git("switch", "-c", "grow")
    put_wheel(project, "1.0.dev2", ["sm_80", "sm_90"], new=5, data=150_000)
    assert ctl.run(*main, "--ref", "grow", "-p", "most=60K").job("build")["reason"] == ""
    grown = ctl.run(*main, "--ref", "grow", status=1)
    job = grown.job("build")
    assert (job["cached"], job["failure"], grown.states["test"]) == (True, "wheel_check", "skipped")
    assert "since run 1, and wheel.max_growth is 10%" in job["reason"]
    assert "wheel.max_growth is 10%" in ctl("plan", *main, "--ref", "grow", status=None).text

    build, test = ctl.json("diff", 1, 2)["jobs"]
    (wheel,) = build["wheels"]
    assert (wheel["added_gpu_code"], wheel["removed_gpu_code"]) == (["sm_90"], ["sm_70"])
    assert [(file["path"], file["kind"]) for file in wheel["files"]["changes"]][:2] == [
        ("demo/data", "changed"),
        ("demo/old", "removed"),
    ]
    assert "demo-*.dist-info/METADATA" in [file["path"] for file in wheel["files"]["changes"]]
    assert [file["path"] for file in build["outputs"]["changes"]] == ["list.txt"]
    assert f"source {wheel['after']['path']} was added" in build["inputs"]
    assert any(line.startswith("input build/list.txt changed") for line in test["inputs"])
    assert build["before"]["run_time"] > 0
    text = ctl("diff", 1, "latest", "build").text
    for words in ("succeeded -> failed", "GPU code added: sm_90", "(+48.8 KiB, +50.0%)"):
        assert words in text

    project.git("switch", "main")
    project.git("merge", "grow")
    assert not ctl.run(*main, status=1).job("build")["cached"]
    submitter = ctl.json("token", "create", "dev", "--role", "submit")["secret"]
    ctl("retry", 4, "--accept-growth", env={"BUILDML_TOKEN": submitter}, status=3)
    assert "no job of run 1 failed" in ctl("retry", 1, "--accept-growth", status=2).error
    accepted = ctl.json("retry", "latest", "--ref", "main", "--accept-growth")
    assert (accepted["id"], accepted["jobs"][0]["cached"]) == (4, True)
    assert ctl.run(*main).job("build")["reason"] == ""
    assert "No job's inputs or outputs differ" in ctl("diff", "latest~1", "latest").text


def test_latest_takes_the_filters_of_ls(ctl, project):
    file = project.pipeline('jobs: {a: {if: "false", run: x}}')
    project.pipeline('jobs: {b: {if: "false", run: x}}', "nightly")
    project.commit()
    for name in ("ours", "theirs"):
        ctl("repo", "add", name, shutil.copytree(project.path, project.path.parent / name))
    ctl.run(".buildml/ci.yml", "--repo", "ours")
    ctl.run(".buildml/nightly.yml", "--repo", "theirs")
    ctl.run(file)

    def listed(*filters):
        return [run["id"] for run in ctl.json("ls", *filters)]

    def chosen(*words):
        return ctl.json("show", *words)["id"]

    assert listed("--pipeline", "ci", "--ref", "main", "--event", "manual") == [3, 1]
    assert listed("--event", "schedule") == []
    assert [chosen("latest"), chosen("latest~1", "--pipeline", "ci")] == [3, 1]
    assert chosen("latest", "--ref", "main", "--pipeline", ".buildml/ci.yml") == 1
    for words, error in (
        (["show", "latest~3"], "only 3 runs match"),
        (["show", 1, "--ref", "main"], 'go with "latest"'),
        (["ls", "--event", "cron"], "is not an event"),
        (["index", "show", "x", "--run", "latest", "--event", "push"], "no run matches"),
    ):
        assert error in ctl(*words, status=2).error
    states = [(job["name"], job["before"], job["after"]) for job in ctl.json("diff", 1, 2)["jobs"]]
    assert [(name, bool(before), bool(after)) for name, before, after in states] == [
        ("b", False, True),
        ("a", True, False),
    ]

    token = ctl.json("token", "create", "reader", "--role", "read", "--repo", "ours")["secret"]
    env = {"BUILDML_TOKEN": token}
    assert "latest is run 1" in ctl("show", "latest", env=env).error
    for runs in ((1, 2), (2, 1)):
        assert "there is no run 2" in ctl("diff", *runs, env=env, status=2).error
