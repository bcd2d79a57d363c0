"""a * x + y on an NVIDIA GPU."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

_kernel = ctypes.CDLL(str(next(Path(__file__).parent.glob("_kernel.*.so"))))
_kernel.saxpy_run.restype = ctypes.c_char_p


def device_count() -> int:
    """Returns how many GPUs this process can use."""
    return int(_kernel.saxpy_device_count())


def saxpy(a: float, x: Sequence[float], y: Sequence[float]) -> list[float]:
    """Returns a * x + y. Raises RuntimeError when the GPU is missing or fails."""
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} elements and y has {len(y)}")
    if len(x) == 0:
        return []
    vector = ctypes.c_float * len(x)
    result = vector(*y)
    if error := _kernel.saxpy_run(ctypes.c_float(a), vector(*x), result, len(x)):
        raise RuntimeError(error.decode())
    return list(result)
