"""The builds for Debian 13 and for arm64."""

import os
import shlex

from agents import JOB, start_agent
from containers import HOURS, running

from harness.tools import CACHE, ROOT, execute, tool
from harness.waiting import wait_until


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
exec "$@"
"""


def test_arm64_packages_are_made_on_x86_64_and_their_agent_takes_an_arm_job(fleet, project):
    with builder("cross-arm64", "--network=host", "--security-opt=seccomp=unconfined") as machine:
        options = "--toolchain cmake/arm64.cmake -DBUILDML_TESTS=OFF"
        build(machine, options, "buildagent-ml buildctl-ml")
        script = """
            cd /source/deploy/packaging
            ./build-archive && ./build-rpms --fast && DPKG_DEB_COMPRESSOR_TYPE=none ./build-debs
            """
        archive, *packages = machine(script, timeout=HOURS).text.splitlines()
        assert archive.endswith("-linux-aarch64.tar.gz")
        rpms, debs = " ".join(packages[:2]), " ".join(packages[2:])
        assert machine(f"rpm -qp --qf '%{{ARCH}} ' {rpms}").text == "aarch64 aarch64 "
        fields = machine(f"for file in {debs}; do dpkg-deb --field $file Architecture; done")
        assert fields.text.split() == ["arm64", "arm64"]

        # Without the system's arm64 libraries, only the bundled ones can serve.
        machine(f"mkdir /opt/arm && tar -xf {archive} -C /opt/arm --strip-components=1")
        machine("rm -r /source /usr/lib/aarch64-linux-gnu /usr/aarch64-linux-gnu")
        machine.write("/root/emulated", EMULATED)
        machine.copy_in(tool("busybox"), "/root/busybox")
        machine("chmod +x /root/emulated /root/busybox")
        agent = start_agent(machine, fleet, "/root/emulated /opt/arm/bin/buildagent-ml", "arm")
        assert agent["host"]["arch"] == "aarch64"
        fleet.add_agent("native")
        run = fleet.ctl.run(project.pipeline(JOB.format(arch="arm64")))
        assert run.attempt("here")["agent"] == "arm"
        assert [output["size"] for output in run.job("here")["outputs"]] == [5]


def test_arm64_images_are_made_on_x86_64_and_their_programs_start(tmp_path):
    flags = ["--security-opt=seccomp=unconfined", f"--volume={tmp_path}:/out"]
    with builder("cross-arm64", *flags) as machine:
        options = "--toolchain cmake/arm64.cmake -DBUILDML_TESTS=OFF"
        build(machine, options, "buildd-ml buildagent-ml buildctl-ml")
        machine("cp /source/build/release/bin/build{d,agent,ctl}-ml /out")
        where = ["--programs", tmp_path, "--output", tmp_path]
        # Not every mirror of conda-forge has these two for arm64.
        without = ["--without", "docker-buildx", "--without", "litestream"]
        execute([ROOT / "deploy/packaging/build-images", *where, *without], timeout=HOURS)
        machine.write("/root/emulated", EMULATED)
        machine.copy_in(tool("busybox"), "/root/busybox")
        machine("chmod +x /root/emulated /root/busybox")
        checks = {
            "agent": "buildagent-ml --version",
            "server": "buildd-ml --version; buildctl-ml --version; rclone --help",
        }
        for name, check in checks.items():
            script = f"""
                mkdir {name} {name}-layers && tar -xf /out/*-{name}-*-arm64.tar -C {name}-layers
                for layer in {name}-layers/*.tar; do tar -xf $layer -C {name}; done
                touch {name}/dev/null
                /root/emulated chroot {name} sh -ec 'uname -m; {check}'
                """
            assert machine(script).text.startswith("aarch64\n")
