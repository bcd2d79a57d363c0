"""One step of a kernel compiler, in a native library."""

import ctypes
from pathlib import Path

_compiler = ctypes.CDLL(str(Path(__file__).with_name("compiler.so")))


def block_size(elements: int) -> int:
    return int(_compiler.block_size(elements))
