"""Python around a C library and a Rust one."""

import ctypes
from pathlib import Path

_kernels = ctypes.CDLL(str(Path(__file__).with_name("kernels.so")))
_kernels.archs.restype = ctypes.c_char_p
_frontend = ctypes.CDLL(str(Path(__file__).with_name("frontend.so")))


def archs() -> str:
    return str(_kernels.archs().decode())


def next_token(scores: list[float]) -> int:
    return int(_kernels.argmax((ctypes.c_float * len(scores))(*scores), len(scores)))


def pages(tokens: int) -> int:
    return int(_frontend.pages(tokens))
