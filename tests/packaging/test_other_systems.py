"""The archive, and the builds for Debian 13 and for arm64."""

import os
import re
import shlex
import tarfile
from pathlib import Path

from containers import HOURS, running

from harness.tools import BIN, CACHE, ROOT, execute, tool
from harness.waiting import wait_until

GLIBC = {"libc.so.6", "libm.so.6", "libresolv.so.2"}

JOB = """
    jobs:
      here: {{runs_on: {{arch: {arch}}}, run: "echo made > file; env", outputs: [file]}}
    """


def start_agent(machine, fleet, program, name):
    machine.write("/root/join.token", fleet.server.token("agent"))
    flags = f"--server {fleet.server.address} --token-file /root/join.token --name {name}"
    machine(
        f"setsid --fork {program} {flags} --state-dir /root/state --engine none --allow-host-jobs"
        " >/root/agent.log 2>&1"
    )
    try:
        return wait_until(lambda: fleet.ctl.agents().get(name), f"{name} to join")
    finally:
        print(machine("cat /root/agent.log").text)


def builder(recipe, *flags):
    """A container that has this checkout's files at /checkout, and keeps a compiler cache."""
    cache = CACHE / f"ccache-{recipe}"
    cache.mkdir(parents=True, exist_ok=True)
    mounts = [f"--volume={ROOT}:/checkout:ro", f"--volume={cache}:/root/.cache/ccache"]
    # A container has a share of the CPUs whatever its niceness. This is that of `nice -n 19`.
    return running(recipe, "--cpu-shares=15", *mounts, *flags)


def build(machine, options, targets):
    """In /source, which has only what a fresh clone would."""
    files = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    machine.write("/root/files", execute(files, cwd=ROOT).data)
    flags = shlex.quote(os.environ.get("BUILDML_CXXFLAGS", "-O2") + " -DNDEBUG")
    script = f"""
        mkdir /source && cd /source
        tar -c -C /checkout --null --files-from /root/files | tar -x
        cmake --preset release -DCMAKE_CXX_FLAGS_RELEASE={flags} {options}
        cmake --build --preset release --parallel "$(nproc)" --target {targets} -- -k 0
        """
    machine(script, timeout=HOURS)


def test_the_archive_needs_only_glibc_and_runs_from_any_folder(fleet, project, tmp_path):
    command = [ROOT / "deploy/packaging/build-archive", "--programs", BIN, "--output", tmp_path]
    archive = Path(execute(command, timeout=600).text.strip())
    assert archive.name.endswith("-linux-x86_64-glibc2.36.tar.gz")
    with tarfile.open(archive) as opened:
        top = opened.getnames()[0]

    with running("debian13", "--network=host") as machine:
        machine.copy_in(archive, "/root/archive.tar.gz")
        machine(f"cd /root && tar -xf archive.tar.gz && mv {top} '/opt/some place'")
        machine("ln -s '/opt/some place'/bin/* /usr/local/bin")
        libraries = re.findall(r"(\S+) => (.*)", machine("ldd '/opt/some place'/bin/*").text)
        assert {name for name, path in libraries if "/opt/some place/" not in path} <= GLIBC

        start_agent(machine, fleet, "buildagent-ml", "other")
        machine.copy_in(project.pipeline(JOB.format(arch="x86_64")), "/srv/ci.yml")
        machine.write("/root/admin.token", fleet.server.token())
        machine(f"buildctl-ml login {fleet.server.address} --token-file /root/admin.token")
        shown = machine("buildctl-ml run /srv/ci.yml -o /root/out").text
        assert "LD_LIBRARY_PATH" not in shown
        assert machine("cat /root/out/file").text == "made\n"


def test_debian_13_builds_and_installs_programs_that_need_no_checkout(project):
    with builder("debian13") as machine:
        build(machine, "", "buildd-ml buildagent-ml buildctl-ml")
        machine("cmake --install /source/build/release --prefix /usr/local && rm -r /source")
        machine("setsid --fork buildctl-ml dev >/root/dev.log 2>&1")

        def is_ready():
            listed = machine("buildctl-ml agents", status=None)
            return "ready" in listed.text

        try:
            wait_until(is_ready, "dev to start")
        finally:
            print(machine("cat /root/dev.log; buildctl-ml agents 2>&1", status=None).text)
        machine.copy_in(project.pipeline(JOB.format(arch="x86_64")), "/srv/ci.yml")
        machine("buildctl-ml run /srv/ci.yml -o /root/out")
        assert machine("cat /root/out/file").text == "made\n"


# The agent starts itself again to supervise a job, so the kernel must know to use qemu. Since
# Linux 6.7 a user namespace can have such a rule of its own, which leaves the real machine alone.
EMULATED = r"""#!/usr/bin/env -S unshare --map-root-user --mount sh -e
/root/busybox mount -t binfmt_misc none /mnt
cat /usr/lib/binfmt.d/qemu-aarch64.conf >/mnt/register
exec /source/build/release/bin/buildagent-ml "$@"
"""


def test_an_arm64_agent_joins_and_takes_an_arm_job(fleet, project):
    with builder("cross-arm64", "--network=host", "--security-opt=seccomp=unconfined") as machine:
        build(machine, "--toolchain cmake/arm64.cmake -DBUILDML_TESTS=OFF", "buildagent-ml")
        machine.write("/root/emulated", EMULATED)
        machine.copy_in(tool("busybox"), "/root/busybox")
        machine("chmod +x /root/emulated /root/busybox")
        assert start_agent(machine, fleet, "/root/emulated", "arm")["host"]["arch"] == "aarch64"
        fleet.add_agent("native")
        run = fleet.ctl.run(project.pipeline(JOB.format(arch="arm64")))
        assert run.attempt("here")["agent"] == "arm"
        assert [output["size"] for output in run.job("here")["outputs"]] == [5]
