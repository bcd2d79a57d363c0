"""Wheels of the project "demo", written with Python's own zipfile."""

import base64
import hashlib
import platform
import shutil
import struct
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.tools import execute

LINUX = f"linux_{platform.machine()}"


def make_wheel(
    folder: Path,
    files: Mapping[str, bytes],
    tag: str = LINUX,
    algorithm: str = "sha256",
    version: str = "1.0",
) -> Path:
    """A sound wheel, if `tag` is a platform on which `files` run."""
    info = f"demo-{version}.dist-info"
    content = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: demo\nVersion: {version}\n".encode(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nTag: py3-none-{tag}\n".encode(),
    }
    record = ""
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"demo-{version}-py3-none-{tag}.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in content.items():
            archive.writestr(name, data)
            digest = base64.urlsafe_b64encode(hashlib.new(algorithm, data).digest()).rstrip(b"=")
            record += f"{name},{algorithm}={digest.decode()},{len(data)}\n"
        archive.writestr(f"{info}/RECORD", f"{record}{info}/RECORD,,\n")
    return wheel


def add_cuda_code(library: Path, *code: str) -> None:
    """Gives an ELF file empty entries for `code`, such as "sm_80" and "compute_90"."""
    entries = b""
    for name in code:
        kind, number = name.split("_")
        entries += struct.pack("<HHIQ12xI32x8x", 2 if kind == "sm" else 1, 0, 64, 8, int(number))
    section = library.with_name("section")
    section.write_bytes(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries)
    execute(["objcopy", f"--add-section=.nv_fatbin={section}", library])


def make_cuda_wheel(folder: Path, *code: str, bundled: Sequence[str] = ()) -> Path:
    """A wheel whose own library has `code`, with a copy of cuBLAS if `bundled` has any."""
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / "library"
    files = {}
    for path, names in (("demo/kernels.so", code), ("demo/lib/libcublas.so.13", bundled)):
        if names:
            shutil.copy("/bin/true", library)
            add_cuda_code(library, *names)
            files[path] = library.read_bytes()
    return make_wheel(folder, files)
