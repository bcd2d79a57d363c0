"""Programs that run beside a test."""

import contextlib
import fcntl
import os
import pty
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

    def wait(self) -> Output:
        return Output(self._child.wait(PATIENCE_SECONDS), self.data, self.error)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> Output:
        """Signals the program if it still runs, and waits for it."""
        self._child.send_signal(how)
        try:
            return self.wait()
        finally:
            self._child.kill()


def run_in_terminal(
    command: Sequence[Argument], env: Mapping[str, str], rows: int = 24, columns: int = 100
) -> Output:
    """Runs `command` on a pseudo-terminal. Both of its streams come back as `data`."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
    child = subprocess.Popen(
        [str(word) for word in command],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        env=environment({"TERM": "xterm-256color", "LANG": "C.UTF-8", **env}),
        start_new_session=True,
    )
    os.close(terminal)
    data = b""
    deadline = time.monotonic() + PATIENCE_SECONDS
    try:
        # Reading fails with EIO once the other side is closed.
        with contextlib.suppress(OSError):
            while select.select([screen], [], [], max(0, deadline - time.monotonic()))[0]:
                data += os.read(screen, 65536)
        return Output(child.wait(timeout=5), data, "")
    finally:
        child.kill()
        os.close(screen)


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
