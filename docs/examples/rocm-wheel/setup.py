"""Compiles the kernel with hipcc for the architectures in GPU_ARCHS."""

import os
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildKernel(build_ext):
    def build_extension(self, ext: Extension) -> None:
        library = Path(self.get_ext_fullpath(ext.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        kernel = Path(self.build_temp, "kernel.o")
        kernel.parent.mkdir(parents=True, exist_ok=True)
        command = ["hipcc", "-O2", "-fPIC"]
        for arch in os.environ.get("GPU_ARCHS", "gfx90a").split(";"):
            command.append(f"--offload-arch={arch}")
        # Compiling and linking are separate calls, since a call that links is not cached.
        subprocess.run([*command, "-c", "-o", kernel, *ext.sources], check=True)
        subprocess.run([*command, "-shared", "-o", library, kernel], check=True)


setup(
    ext_modules=[Extension("hip_saxpy._kernel", ["csrc/saxpy.hip"])],
    cmdclass={"build_ext": BuildKernel},
)
