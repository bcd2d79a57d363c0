"""Runs clang-tidy on the files that have not passed it as they are now.

A pass is recorded under a hash of the tool's version, its settings and the compile command, with
the digest of every file that was read. Paths inside the checkout and the build folder are stored
without that prefix, so clones share their records.
"""

import argparse
import contextlib
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

RECORD_LIFETIME_SECONDS = 30 * 24 * 3600


@functools.cache
def digest(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except FileNotFoundError:
        return "missing"


def read_depfile(path: Path) -> list[str]:
    rule = path.read_text().replace("\\\n", " ").split(": ", 1)[1]
    return [word.replace("\\ ", " ") for word in re.findall(r"(?:\\ |\S)+", rule)]


@dataclass(frozen=True)
class Tidy:
    program: str
    root: Path
    build: Path
    cache: Path

    @functools.cached_property
    def command(self) -> list[str]:
        # conda-forge's clang would otherwise look for conda's own C++ library.
        target = subprocess.check_output(["g++", "-dumpmachine"], text=True).strip()
        extra = [f"--target={target}", "--sysroot=/", "-Wno-unknown-warning-option"]
        settings = f"--config-file={self.root / '.clang-tidy'}"
        return [self.program, "--quiet", settings, *(f"--extra-arg={flag}" for flag in extra)]

    @functools.cached_property
    def identity(self) -> str:
        version = subprocess.check_output([self.program, "--version"], text=True)
        version = re.sub(r"Host CPU: .*", "", version)
        return json.dumps([version, digest(str(self.root / ".clang-tidy")), digest(__file__)])

    def portable(self, text: str) -> str:
        return text.replace(str(self.build), "<build>").replace(str(self.root), "<root>")

    def local(self, text: str) -> str:
        return text.replace("<build>", str(self.build)).replace("<root>", str(self.root))

    def records(self, source: str, compile_command: str) -> Path:
        key = json.dumps([self.identity, self.portable(compile_command), digest(source)])
        return self.cache / hashlib.sha256(key.encode()).hexdigest()

    def has_passed(self, records: Path) -> bool:
        for record in records.glob("*.json"):
            files: dict[str, str] = json.loads(record.read_text())
            if all(digest(self.local(path)) == value for path, value in files.items()):
                record.touch()
                return True
        return False

    def record_pass(self, records: Path, files: list[str]) -> None:
        text = json.dumps({self.portable(path): digest(path) for path in files})
        records.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=records, delete=False) as partial:
            partial.write(text)
        os.replace(partial.name, records / f"{hashlib.sha256(text.encode()).hexdigest()}.json")

    def check(self, source: str, records: Path, start: float) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            depfile = Path(folder, "read.d")
            result = subprocess.run(
                [*self.command, f"-p={self.build}", f"--extra-arg=-Wp,-MD,{depfile}", source],
                capture_output=True,
                text=True,
                check=False,
            )
            if result.returncode != 0:
                print(result.stdout or result.stderr, end="", flush=True)
                return False
            files = [str(self.build / path) for path in read_depfile(depfile)]
        # A file that was edited meanwhile may not be the one that passed.
        if all(os.stat(path).st_mtime < start for path in files):
            self.record_pass(records, files)
        return True

    def forget_old_records(self) -> None:
        for record in self.cache.glob("*/*"):
            # Another checkout may be writing or forgetting records too.
            with contextlib.suppress(OSError):
                if record.stat().st_mtime < time.time() - RECORD_LIFETIME_SECONDS:
                    record.unlink()
                    record.parent.rmdir()


def units_by_source(root: Path, build: Path) -> dict[str, str]:
    """The file that CMake compiles in place of each source, where it unites a folder's."""
    return {
        str(root / name): str(unit)
        for unit in build.glob("units/*.cc")
        for name in re.findall(r'#include "(.*)"', unit.read_text())
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", required=True)
    parser.add_argument("--build", type=Path, required=True, help="holds compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", nargs="+", type=Path)
    args = parser.parse_args()

    start = time.time()
    tidy = Tidy(args.program, Path.cwd(), args.build.resolve(), args.cache)
    database = json.loads((tidy.build / "compile_commands.json").read_text())
    commands = {os.path.realpath(entry["file"]): entry["command"] for entry in database}
    units = units_by_source(tidy.root, tidy.build)
    named = [str(source.resolve()) for source in args.sources]
    sources = sorted(
        {source if source in commands else units.get(source, source) for source in named}
    )
    if strays := [source for source in sources if source not in commands]:
        sys.exit(f"no CMake target compiles {', '.join(strays)}")

    records = {source: tidy.records(source, commands[source]) for source in sources}
    due = [source for source in sources if not tidy.has_passed(records[source])]
    with ThreadPoolExecutor(args.jobs) as pool:
        passes = list(pool.map(lambda source: tidy.check(source, records[source], start), due))
    tidy.forget_old_records()
    print(
        f"clang-tidy: {len(sources) - len(due)} unchanged, {len(due)} checked, "
        f"{passes.count(False)} with findings"
    )
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
