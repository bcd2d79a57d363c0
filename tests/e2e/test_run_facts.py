"""`git.describe` and `run.url`."""

import pytest

from harness.caching import built, planned, register
from harness.tools import execute

pytestmark = pytest.mark.host_jobs_only

PYPROJECT = "[tool.setuptools_scm]\n"
SCM = "/usr/bin/python3 -m setuptools_scm"


def test_a_job_with_sources_gets_the_version_that_a_clone_has(agent, ctl, project, tmp_path):
    project.write("pyproject.toml", PYPROJECT)
    file = project.pipeline(f"""
        jobs:
          version:
            sources: [pyproject.toml]
            env:
              DESCRIBE: ${{{{ git.describe || 'v0.0' }}}}
            run: |
              echo "describe-name: $DESCRIBE" > .git_archival.txt
              echo "said=$DESCRIBE $({SCM})" >> "$BUILDML_OUTPUT"
        """)

    def said(*arguments):
        return ctl.run(*arguments).job("version")["values"]["said"]

    main = register(ctl, project)
    assert said(*main) == "v0.0 0.0"
    project.git("tag", "--annotate", "--message=Release", "v1.2.0")
    assert said(*main) == "v1.2.0 1.2.0"
    project.write("elsewhere", "")
    commit = project.commit()[:9]
    project.git("tag", "nightly")
    assert said(*main) == f"v1.2.0-1-g{commit} 1.2.1.dev1+g{commit}"
    in_clone = execute(SCM.split(), cwd=project.path).text.strip()
    assert f"1.2.1.dev1+g{commit}".startswith(in_clone)

    # A working tree goes by its own tags, and not by those that the server has fetched.
    project.git("tag", "--delete", "v1.2.0")
    project.git("tag", "v1.1", "HEAD~")
    project.write("elsewhere", "changed")
    assert said(file) == f"v1.1-1-g{commit}-dirty 1.2.dev1+g{commit}"

    project.git("clone", "--depth=1", f"file://{project.path}", tmp_path / "shallow")
    shallow = tmp_path / "shallow/.buildml/ci.yml"
    assert said(shallow) == "v0.0 0.0"
    project.git("-C", tmp_path / "shallow", "tag", "v3")
    assert said(shallow) == "v3 3"


def test_a_runs_address_is_keyed_unless_it_is_left_out(make_fleet, project):
    fleet = make_fleet({"public_url": "https://ci.example.org/"})
    fleet.add_agent()
    ctl = fleet.ctl
    file = project.pipeline("""
        env: {LINK: "${{ run.url }}"}
        jobs:
          stamp: {cache: true, sources: [], run: echo "link=$LINK" >> "$BUILDML_OUTPUT"}
          build: {cache: true, sources: [], unkeyed: [LINK], run: "true"}
        """)
    ctl.run(file)
    second = ctl.run(file)
    assert built(second) == {"stamp"}
    assert second.job("stamp")["values"] == {"link": f"https://ci.example.org/runs/{second.id}"}
    assert '"unkeyed"' in planned(ctl, file, "--only", "stamp")
