"""Waiting on a condition, which tests do instead of sleeping."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a failing test waits this long, so it is generous enough for a busy machine and for
# programs that are built with a sanitizer.
PATIENCE_SECONDS = 240.0


def wait_until(probe: Callable[[], T | None], what: str, timeout: float = PATIENCE_SECONDS) -> T:
    """Returns the first true value of `probe`. `what` completes "timed out waiting for"."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out after {timeout:g} s waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value
