"""Every attempt of a job stays readable, through automatic retries and `retry` alike."""

import urllib.error

import pytest

pytestmark = pytest.mark.host_jobs_only


def test_each_attempt_keeps_its_number_log_and_files(fleet, agent, ctl, project, gate, tmp_path):
    count = tmp_path / "count"
    file = project.pipeline(f"""
        jobs:
          test:
            retry: {{script: 1}}
            outputs: [report]
            run: |
              echo x >> {count}
              n=$(wc -l < {count})
              echo "try $n" | tee report
              test $n = 3
              {gate.wait}
        """)
    run = ctl.run(file, status=1).id
    ctl("retry", run, "--detach")
    follower = ctl.spawn("logs", run, "test", "--follow")
    ctl.wait_for_log(run, "test", "try 3")
    gate.open()
    attempts = ctl.wait(run).job("test")["attempts"]
    assert follower.wait().text == "try 3\n"
    assert [(each["number"], each["before_retry"]) for each in attempts] == [
        (1, True),
        (2, True),
        (3, False),
    ]

    # Retention must see the files of every attempt as wanted.
    fleet.server.kill()
    fleet.server.start()
    ctl("admin", "check")
    for number in 1, 2, 3:
        said = f"try {number}\n"
        assert ctl("logs", run, "test", "--attempt", number).text.startswith(said)
        ctl("get", run, "--attempt", number, "-o", tmp_path / "out")
        assert (tmp_path / "out/report").read_text() == said
        for page in "log", "files/report":
            path = f"/runs/{run}/jobs/0/{page}?attempt={number}"
            assert fleet.server.get(path, fleet.server.token()).startswith(said)
    assert "Attempt 1: on one, failed (script), before a retry" in ctl("why", run, "test").text
    assert "4 attempts" in ctl("get", run, "--attempt", 4, "-o", tmp_path, status=2).error
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fleet.server.get(f"/runs/{run}/jobs/0/log?attempt=4", fleet.server.token())
