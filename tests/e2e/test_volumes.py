"""`container.volumes` in Podman and Docker."""

from harness.caching import planned, why
from harness.engines import BUSYBOX


def test_a_job_sees_what_the_agent_allows(fleet, ctl, project, engine, tmp_path):
    data, scratch = tmp_path / "data", tmp_path / "scratch"
    for folder in (data / "day=1 a", scratch):
        folder.mkdir(parents=True)
    (data / "day=1 a/weights").write_text("heavy")
    (data / "out").symlink_to(project.path)
    fleet.add_agent(engine=engine, config={"volumes": [str(data), f"{scratch}:rw"]})
    file = project.pipeline(f"""
        jobs:
          use:
            image: {BUSYBOX}
            sources: []
            container:
              volumes: ["{data}/day=1 a:/in", "{scratch}:/seen", "{scratch}:/scratch:rw"]
            run: |
              cp /in/weights /scratch/copy
              if touch /in/new || touch /seen/new; then exit 1; fi
          escape:
            image: {BUSYBOX}
            sources: []
            container: {{volumes: "{data}/out:/in"}}
            run: ls /in
        """)
    run = ctl.run(file, status=1)
    assert run.states == {"use": "succeeded", "escape": "failed"}
    assert (scratch / "copy").read_text() == "heavy"
    assert run.job("escape")["failure"] == "setup"
    assert "leads through a symlink" in run.job("escape")["reason"]
    assert "cached only with" in planned(ctl, file, "--only", "use")

    file.write_text(file.read_text().replace('/out:/in"', ':/in:rw"'))
    waiting = ctl.start(file, "--only", "escape")
    ctl.wait_for_job(waiting, "escape", "queued")
    assert "allow it only read-only" in why(ctl, waiting, "escape")
    ctl("cancel", waiting)
