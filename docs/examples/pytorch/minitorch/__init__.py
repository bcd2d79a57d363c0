"""One operation, in a native library."""

import ctypes
from pathlib import Path

_cpu = ctypes.CDLL(str(Path(__file__).with_name("cpu.so")))
_cpu.dot.restype = ctypes.c_double


def dot(a: list[float], b: list[float]) -> float:
    vector = ctypes.c_double * len(a)
    return float(_cpu.dot(vector(*a), vector(*b), len(a)))
