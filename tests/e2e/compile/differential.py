"""Makes seeded edits to a small project, and checks each cached compile against a plain one.

It is the script of a job with `compile`. Usage: differential.py COMPILER SEED ROUNDS
"""

import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

State = dict[str, int]
Result = tuple[int, bytes, frozenset[str]]

# Each has the values 0 and 1. The first few matter most to GPU compilers, whose rounds are slow.
GPU_KNOBS = ["host_only", "columns", "architectures", "device_only", "shadow_on_path"]
KNOBS = [
    *("source", "header", "shadow_beside", "shadow_in_new_folder", "optional"),
    *("computed", "link", "preinclude", "macro", "macro_in_pragma", "unused_macro", "redefined"),
    *("optimise", "response_file", "python", "cpath", "wrapper", "assembler", "broken"),
]

SOURCE = """\
#include "value.h"
#include <far.h>
#include <sub/deep.h>
#include <linked.h>
#include <from_cpath.h>
#define NAME "computed.h"
#include NAME
#if __has_include(<optional.h>)
#define OPTIONAL 1
#else
#define OPTIONAL 0
#endif
#define TWICE 1
#pragma pack(push, PACKING)
struct Packed { char a; long b; };
#pragma pack(pop)
#define FROM_HEADERS (VALUE + FAR + DEEP + LINKED + FROM_CPATH + COMPUTED + OPTIONAL + FIRST)
#define SUM (FROM_HEADERS + MACRO + LISTED)
int host(int x) {@COLUMNS@ return x * SUM + SIDE + WRAPPED + sizeof(Packed) + @SOURCE@; }
#if defined(__CUDACC__) || defined(__HIP__)
#ifdef __HIP__
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, struct Stream*);
#endif
__attribute__((global)) void kernel(int* x) { *x *= SUM + SIDE + @SOURCE@; }
#endif
"""

VALUE = """\
#define VALUE {header}
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define SIDE {device_only}
#else
#define SIDE {host_only}
#endif
"""


def put(name: str, text: str | None) -> None:
    """Writes or removes a file. Its time is always the one that the launcher gives to ptxas."""
    file = Path(name)
    if text is None:
        file.unlink(missing_ok=True)
    elif not file.exists() or file.read_text() != text:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)
        os.utime(file, (1, 1))


def write_project(compiler: str, state: State) -> None:
    def define(name: str, knob: str) -> str:
        return f"#define {name} {state[knob]}\n"

    source = SOURCE.replace("@SOURCE@", "oops" if state["broken"] else str(state["source"]))
    put("src/unit.x", source.replace("@COLUMNS@", "   " * state["columns"]))
    put("include/value.h", VALUE.format(**state))
    put("src/value.h", "#define VALUE 7\n#define SIDE 7\n" if state["shadow_beside"] else None)
    put("include/far.h", "#define FAR 1\n")
    put("early/far.h", "#define FAR 2\n" if state["shadow_on_path"] else None)
    put("include/sub/deep.h", "#define DEEP 1\n")
    shutil.rmtree("generated", ignore_errors=True)
    put("generated/sub/deep.h", "#define DEEP 2\n" if state["shadow_in_new_folder"] else None)
    put("include/optional.h", "\n" if state["optional"] else None)
    put("include/computed.h", "#define COMPUTED 1\n")
    put("src/computed.h", "#define COMPUTED 2\n" if state["computed"] else None)
    for value in 0, 1:
        put(f"targets/{value}.h", f"#define LINKED {value}\n")
        put(f"cpath{value}/from_cpath.h", f"#define FROM_CPATH {value}\n")
        put(f"python3{value}/Python.h", "\n")
    Path("system").mkdir(exist_ok=True)
    Path("system/linked.h").unlink(missing_ok=True)
    Path("system/linked.h").symlink_to(Path(f"targets/{state['link']}.h").resolve())
    put("first.h", define("FIRST", "preinclude"))
    put("flags.rsp", f"-DLISTED={state['response_file']}\n")
    real = shutil.which(compiler)
    put(f"wrapper/{compiler}", f'#!/bin/sh\nexec {real} -DWRAPPED=1 "$@"\n')
    assembler = f'#!/bin/sh\nexec {shutil.which("as")} --defsym other=1 "$@"\n'
    put("tools/as", assembler if state["assembler"] else None)


def command(compiler: str, state: State) -> list[str]:
    words = [f"wrapper/{compiler}"] if state["wrapper"] else [compiler, "-DWRAPPED=0"]
    words += ["-Iearly", "-Igenerated", "-Iinclude", f"-Ipython3{state['python']}"]
    words += ["-isystem", str(Path("system").resolve()), "-include", "first.h"]
    words += [f"-DMACRO={state['macro']}", f"-DUNUSED={state['unused_macro']}"]
    words += [f"-DPACKING={1 + state['macro_in_pragma']}", f"-O{1 + state['optimise']}"]
    words += ["-DTWICE=2"] * state["redefined"]
    count = 1 + state["architectures"]
    if compiler == "nvcc":
        words += [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90)[:count]]
        return [*words, "--options-file", "flags.rsp", "-lineinfo", "-x", "cu"]
    if compiler == "hipcc":
        words += [f"--offload-arch={arch}" for arch in ("gfx90a", "gfx1030")[:count]]
        return [*words, "@flags.rsp", "-g", "-nogpuinc", "-x", "hip"]
    return [*words, "@flags.rsp", "-g", "-Werror", "-Wno-error=pragmas"]


def build(compiler: str, state: State, cached: bool) -> Result:
    env = dict(os.environ, CPATH=f"cpath{state['cpath']}")
    env["PATH"] = f"{Path('tools').resolve()}:{env['PATH']}"
    if not cached:
        del env["BUILDML_COMPILE"]
    source = Path("src/unit").with_suffix({"nvcc": ".cu", "hipcc": ".hip"}.get(compiler, ".cc"))
    put(str(source), Path("src/unit.x").read_text())
    output = Path("unit.o")
    output.unlink(missing_ok=True)
    words = [*command(compiler, state), "-MD", "-MF", "unit.d", "-c", str(source), "-o", "unit.o"]
    ended = subprocess.run(words, env=env, capture_output=True, check=False)
    if ended.returncode:
        return ended.returncode, ended.stderr, frozenset()
    if compiler == "nvcc":
        # Plain nvcc names a temporary file, and so its own process id, in one symbol.
        subprocess.run(["strip", "--strip-debug", output], check=True)
    listed = re.findall(r"[^\s\\]+", Path("unit.d").read_text().partition(":")[2])
    return 0, output.read_bytes(), frozenset(map(os.path.realpath, listed))


def edits(compiler: str, seed: int, rounds: int) -> list[str]:
    """Every knob is turned before any is turned again. Some edits are undone, which gives hits."""
    chance = random.Random(seed)
    turns = list(GPU_KNOBS) if compiler in ("nvcc", "hipcc") else []
    while len(turns) < rounds:
        for knob in chance.sample(KNOBS + GPU_KNOBS, len(KNOBS + GPU_KNOBS)):
            undone = knob in ("broken", "redefined", "shadow_beside") or chance.random() < 0.4
            turns += [knob] * (1 + undone)
    return turns[:rounds]


def main(compiler: str, seed: int, rounds: int) -> None:
    state = dict.fromkeys(KNOBS + GPU_KNOBS, 0)
    plain: dict[tuple[int, ...], Result] = {}
    for knob in ["", *edits(compiler, seed, rounds), ""]:
        if knob:
            state[knob] ^= 1
        write_project(compiler, state)
        got = build(compiler, state, cached=True)
        key = tuple(state.values())
        if key not in plain:
            plain[key] = build(compiler, state, cached=False)
        wanted = plain[key]
        if wanted[0] and not (state["broken"] or state["redefined"]):
            sys.exit(f"the plain compile failed: {wanted[1].decode()}")
        if got[:2] != wanted[:2] or not got[2] >= wanted[2]:
            sys.exit(f"after turning {knob!r}, the result is not the plain compiler's: {state}")
    print(f"{len(plain)} states, {len({result[1] for result in plain.values()})} results")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
