"""Times the upload, download and check of a large wheel, and each program's growth in memory."""

import argparse
import base64
import contextlib
import hashlib
import os
import random
import re
import shutil
import statistics
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from harness import engines
from harness.fleet import Fleet
from harness.project import Project
from harness.s3 import running_s3
from harness.tools import Argument, execute, program, tool

MIB = 1 << 20
# The longest that each may take, as a multiple of its baseline.
TARGETS = {"upload": ("copy", 2.0), "download": ("copy", 2.0), "inspect": ("unzip -t", 1.2)}
MOST_GROWTH_MIB = 64


def write_wheel(path: Path, mebibytes: int) -> None:
    """Of about that size. Its one large file deflates to a little over half, as code does."""
    noise = random.Random(1)
    halve = bytes(byte & 0x0F for byte in range(256))
    blocks = [noise.randbytes(MIB).translate(halve) for _ in range(8)]
    record = []

    def note(name: str, digest: bytes, size: int) -> None:
        text = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        record.append(f"{name},sha256={text},{size}\n")

    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        digest, size = hashlib.sha256(), 0
        with wheel.open("big/data.bin", "w", force_zip64=True) as member:
            while path.stat().st_size < mebibytes * MIB:
                block = noise.choice(blocks)
                digest.update(block)
                size += member.write(block)
        note("big/data.bin", digest.digest(), size)
        for name, text in (
            ("METADATA", b"Metadata-Version: 2.1\nName: big\nVersion: 1.0\n"),
            ("WHEEL", b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ):
            wheel.writestr(f"big-1.0.dist-info/{name}", text)
            note(f"big-1.0.dist-info/{name}", hashlib.sha256(text).digest(), len(text))
        wheel.writestr("big-1.0.dist-info/RECORD", "".join(record) + "big-1.0.dist-info/RECORD,,\n")


def copy_hash_sync(source: Path, target: Path) -> None:
    digest = hashlib.sha256()
    piece = memoryview(bytearray(MIB))
    with source.open("rb", buffering=0) as old, target.open("wb", buffering=0) as new:
        while size := old.readinto(piece):
            digest.update(piece[:size])
            new.write(piece[:size])
        os.fsync(new.fileno())


def timed(work: Callable[[], object]) -> float:
    os.sync()
    start = time.monotonic()
    work()
    return time.monotonic() - start


def peak_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


class Bench:
    def __init__(self, folder: Path, fleet: Fleet) -> None:
        self.folder = folder
        self.fleet = fleet
        self.project = Project(folder / "project")
        self.agent = fleet.add_agent()
        self.peaks: dict[str, float] = {}

    def client(self, name: str, arguments: Sequence[Argument]) -> None:
        """Runs a command under GNU time, since a child of Python starts with Python's peak."""
        report = self.folder / "peak"
        command: list[Argument] = [tool("time"), "-f", "%M", "-o", report, program("buildctl-ml")]
        execute([*command, *arguments], env=self.fleet.ctl.env, timeout=3600)
        self.peaks[name] = max(self.peaks.get(name, 0), int(report.read_text()) / 1024)

    def round(self, wheel: Path) -> dict[str, float]:
        """The seconds of each step."""
        ctl, out = self.fleet.ctl, self.folder / "out"
        out.mkdir()
        times = {"copy": timed(lambda: copy_hash_sync(wheel, out / "copy"))}
        # The job's output is that copy, made unlike any stored blob. It is not named as a wheel, so
        # that the check is timed apart.
        with (out / "copy").open("ab") as copy:
            copy.write(os.urandom(16))
        file = self.project.pipeline(f"jobs: {{make: {{run: mv {out}/copy ., outputs: [copy]}}}}")
        run = ctl.start(file)
        execute([program("buildctl-ml"), "wait", run], env=ctl.env, timeout=3600)
        usage = ctl.show(run).attempt("make")["outcome"]["usage"]
        times["upload"] = float(str(usage["upload_time"]).removesuffix("s"))
        times["download"] = timed(lambda: self.client("get", ["get", run, "-o", out]))
        shutil.rmtree(out)
        times["unzip -t"] = timed(lambda: execute([tool("unzip"), "-tq", wheel], timeout=3600))
        times["inspect"] = timed(lambda: self.client("inspect", ["inspect", wheel]))
        self.peaks["server"] = peak_mib(self.fleet.server.process.pid)
        self.peaks["agent"] = peak_mib(self.agent.process.pid)
        return times


def measure(bench: Bench, mebibytes: int, rounds: int) -> bool:
    """Prints the figures, and says whether all met their targets."""
    wheel = bench.folder / "big-1.0-py3-none-any.whl"
    write_wheel(wheel, 0)
    bench.round(wheel)
    at_rest = dict(bench.peaks)
    write_wheel(wheel, mebibytes)
    size = wheel.stat().st_size / MIB
    samples = [bench.round(wheel) for _ in range(rounds)]
    seconds = {step: statistics.median(one[step] for one in samples) for step in samples[0]}

    print(f"a wheel of {size:.0f} MiB, the median of {rounds}, on {os.cpu_count()} CPUs")
    met = []
    for step, taken in seconds.items():
        line = f"{step:10}{taken:7.2f} s{size / taken:7.0f} MiB/s"
        if step in TARGETS:
            baseline, most = TARGETS[step]
            met.append(taken <= most * seconds[baseline])
            line += f"  {taken / seconds[baseline]:.2f} times {baseline} (at most {most})"
        print(line)
    for name, peak in bench.peaks.items():
        growth = peak - at_rest[name]
        met.append(growth <= MOST_GROWTH_MIB)
        print(f"{name:10}grew by {growth:.0f} MiB to {peak:.0f} MiB (at most by {MOST_GROWTH_MIB})")
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2048, metavar="MIB", help="of the wheel")
    parser.add_argument("--rounds", type=int, default=3, help="each keeps two copies on disk")
    parser.add_argument("--s3", action="store_true", help="store in a SeaweedFS on this machine")
    parser.add_argument("--dir", type=Path, help="a folder on the disk to measure")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.dir))).resolve()
        config = None
        if options.s3:
            s3 = stack.enter_context(running_s3(folder / "s3"))
            config = {"storage": s3.make_place().settings()}
        fleet = Fleet(folder / "fleet", engines.podman(), config)
        stack.callback(fleet.close)
        fleet.start()
        met = measure(Bench(folder, fleet), options.size, options.rounds)
    sys.exit(0 if met else "a target was missed")


if __name__ == "__main__":
    main()
