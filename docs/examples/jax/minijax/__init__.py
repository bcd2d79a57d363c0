"""The pure half of the project. minijaxlib is installed beside it."""

import ctypes
from pathlib import Path


def xla_revision() -> int:
    runtime = Path(__file__).parent.with_name("minijaxlib") / "runtime.so"
    return int(ctypes.CDLL(str(runtime)).xla_revision())
