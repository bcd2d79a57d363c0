"""Many small outputs, and deep ones."""

import base64
import hashlib
import re
import sys

import pytest

from harness.waiting import wait_until

pytestmark = pytest.mark.host_jobs_only


def test_many_small_files_reach_another_host_and_the_user(fleet, ctl, project, tmp_path):
    for name in ("near", "far"):
        fleet.add_agent(name, labels={"at": name})
    deep = "o" + ("/" + "n" * 99) * 30
    file = project.pipeline(f"""
        jobs:
          make:
            runs_on: {{labels: {{at: near}}}}
            run: |
              mkdir -p {deep}; echo deep > {deep}/leaf
              for i in $(seq 300); do echo $i > o/$i; done
              cp o/7 o/tool; chmod +x o/tool
            outputs: [o]
          take:
            needs: [make]
            runs_on: {{labels: {{at: far}}}}
            run: |
              cd "$BUILDML_INPUTS/make"; test -x o/tool; grep deep {deep}/leaf
              for i in $(seq 300); do read -r n < o/$i; test $n = $i; done
        """)
    out = tmp_path / "out"
    run = ctl.run(file, "-o", out)
    assert [(out / f"o/{n}").read_text() for n in range(1, 301)] == [
        f"{n}\n" for n in range(1, 301)
    ]
    assert (out / deep / "leaf").read_text() == "deep\n"
    assert [(out / name).stat().st_mode & 0o100 for name in ("o/7", "o/tool")] == [0, 0o100]
    calls = dict(
        re.findall(r'^buildml_rpcs_total.*\b(\w+Blobs?)".* (\d+)$', fleet.server.metrics(), re.M)
    )
    assert calls == {"UploadBlobs": "2", "DownloadBlobs": "4"}

    digest = hashlib.sha256(b"150\n").hexdigest()
    (fleet.server.data_dir / "blobs/sha256" / digest[:2] / digest).unlink()
    assert "o/150" in ctl("get", run.id, "-o", tmp_path / "again", status=None).error


def test_a_batch_past_its_limits_is_refused(api):
    def upload(contents):
        blobs = {
            hashlib.sha256(each).hexdigest(): base64.b64encode(each).decode() for each in contents
        }
        return api.call("buildml.v1.BlobService/UploadBlobs", {"blobs": blobs}).code

    def download(sizes):
        named = {f"{index:064x}": size for index, size in enumerate(sizes)}
        return api.call("buildml.v1.BlobService/DownloadBlobs", {"sizes": named}).code

    numbers = [b"%d" % n for n in range(257)]
    assert [upload(numbers[:256]), download([1] * 256), download([4 << 20])] == ["OK"] * 3
    full = [bytes([n]) * (1 << 20) for n in range(4)]
    assert [upload(full), upload([*full, b"x"])] == ["OK", "INVALID_ARGUMENT"]
    for code in upload(numbers), download([1] * 257), download([4 << 20, 1, -1]):
        assert code == "INVALID_ARGUMENT"


def test_a_deep_workspace_names_its_output_and_is_removed(agent, ctl, project):
    nest = "import os; [(os.mkdir(n), os.chdir(n)) for n in ['n' * 49] * 100]; open('leaf', 'w')"
    file = project.pipeline(f"""
        jobs:
          deep:
            outputs: ["n*"]
            run: |
              {sys.executable} -c "{nest}"
        """)
    outcome = ctl.run(file, status=1).attempt("deep")["outcome"]
    assert outcome["failure"] == "outputs"
    assert 'n/leaf" has a path of 5004 bytes' in outcome["message"]
    wait_until(lambda: not any((agent.state_dir / "attempts").iterdir()), "the workspace to go")
    assert not (agent.state_dir / "trash").exists()
