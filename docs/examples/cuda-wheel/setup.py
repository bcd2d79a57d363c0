"""Compiles the kernel with nvcc for the architectures in GPU_ARCHS."""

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
        command = ["nvcc", "-O2", "-Xcompiler=-fPIC"]
        for arch in os.environ.get("GPU_ARCHS", "sm_90").split(";"):
            command.append(f"-gencode=arch={arch.replace('sm_', 'compute_')},code={arch}")
        # Compiling and linking are separate calls, since a call that links is not cached.
        subprocess.run([*command, "-c", "-o", kernel, *ext.sources], check=True)
        subprocess.run([*command, "-shared", "-o", library, kernel], check=True)


setup(
    ext_modules=[Extension("cuda_saxpy._kernel", ["csrc/saxpy.cu"])],
    cmdclass={"build_ext": BuildKernel},
)
