"""Programs that run beside a test."""

import contextlib
import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from harness.tools import Argument, Output, environment
from harness.waiting import PATIENCE_SECONDS, T, wait_until


class Process:
    """A child whose output goes to the files `log`.out and `log`.err, which must be new."""

    def __init__(
        self, command: Sequence[Argument], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self._out = Path(f"{log}.out")
        self._err = Path(f"{log}.err")
        log.parent.mkdir(parents=True, exist_ok=True)
        with self._out.open("xb") as out, self._err.open("xb") as err:
            self._child = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=environment(env),
                start_new_session=True,
            )
        self.pid = self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def data(self) -> bytes:
        """Standard output so far."""
        return self._out.read_bytes()

    @property
    def error(self) -> str:
        """Standard error so far."""
        return self._err.read_text(errors="replace")

    def wait_for(self, probe: Callable[[], T | None], what: str) -> T:
        """Like wait_until, but fails at once if the program exits first."""

        def probe_while_running() -> T | None:
            was_running = self.running
            value = probe()
            assert value or was_running, f"exited before {what}:\n{self.error[-4000:]}"
            return value

        return wait_until(probe_while_running, what)

    def send(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self) -> Output:
        return Output(self._child.wait(PATIENCE_SECONDS), self.data, self.error)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> Output:
        """Signals the program if it still runs, and waits for it."""
        self._child.send_signal(how)
        try:
            return self.wait()
        finally:
            self._child.kill()


class Terminal:
    """A child on a pseudo-terminal of 24 rows and 100 columns, with both streams in `data`."""

    def __init__(self, command: Sequence[Argument], env: Mapping[str, str]) -> None:
        self.data = b""
        self._screen, terminal = pty.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 100, 0, 0))
        self._child = subprocess.Popen(
            [str(word) for word in command],
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            env=environment({"TERM": "xterm-256color", "LANG": "C.UTF-8", **env}),
            start_new_session=True,
        )
        os.close(terminal)

    @property
    def plain(self) -> str:
        """All that was read so far, without colours and cursor movements."""
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.data.decode(errors="replace"))

    def wait_for(self, pattern: str) -> None:
        """Reads until `plain` has a match."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not re.search(pattern, self.plain):
            assert self._read(deadline), f"never showed {pattern!r}:\n{self.plain[-4000:]}"

    def type(self, text: str) -> None:
        os.write(self._screen, text.encode())

    def wait(self) -> Output:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._read(deadline):
            pass
        return Output(self._child.wait(PATIENCE_SECONDS), self.data, "")

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        os.close(self._screen)

    def _read(self, deadline: float) -> bool:
        left = deadline - time.monotonic()
        if left <= 0 or not select.select([self._screen], [], [], left)[0]:
            return False
        try:
            self.data += os.read(self._screen, 65536)
        except OSError:  # EIO: the other side is closed.
            return False
        return True


def is_alive(pid: int) -> bool:
    """False also for a zombie, which a container's first process may never reap."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def processes_naming(folder: Path) -> dict[int, str]:
    """The command lines that hold a path under `folder`, by process id."""
    found = {}
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            words = file.read_text(errors="replace").replace("\0", " ")
            if f"{folder}/" in words:
                found[int(file.parent.name)] = words
    return found
