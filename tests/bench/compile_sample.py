"""Writes the CUDA, HIP and C++ projects that the compile benchmark builds."""

from collections.abc import Sequence
from dataclasses import dataclass

# A kernel is unrolled for this many rounds at most, as its compile time grows faster beyond that.
ROUNDS_PER_KERNEL = 16
# What g++ 12 takes for a unit of TABLE: at the start, and for each of its rounds.
TABLE_BASE_MIB = 20
TABLE_ROUNDS_PER_MIB = 91

MAKEFILE = """\
CUDA_ARCHS ?= 80 90
HIP_ARCHS ?= gfx90a gfx1030
# Otherwise hipcc finds nvcc and compiles for NVIDIA.
export HIP_PLATFORM = amd
FLAGS = -std=c++17 -O2 -Iinclude -Ipython/$(PYTHON)/include -MD -MF $@.d
OBJECTS = {objects}

build/sample: $(OBJECTS)
\tg++ -s -Wl,--build-id=none -o $@ $(OBJECTS) -L/opt/cuda/lib -lcudart_static {libraries}
build/%.cu.o: src/%.cu
\t$(LAUNCHER) nvcc $(foreach a,$(CUDA_ARCHS),-gencode arch=compute_$a,code=sm_$a) \\
\t  -Xcompiler -fPIC $(FLAGS) -c $< -o $@
build/%.hip.o: src/%.hip
\t$(LAUNCHER) hipcc $(HIP_ARCHS:%=--offload-arch=%) -fPIC $(FLAGS) -x hip -c $< -o $@
build/%.cc.o: src/%.cc
\t$(LAUNCHER) g++ -fconstexpr-ops-limit=4000000000 $(FLAGS) -c $< -o $@
"""

BUILD = """\
mkdir -p build
make --silent --jobs="${MAX_JOBS:-$(nproc)}"
digest() { sha256sum | cut -c-64; }
echo "result python $(build/sample | sed -n 1p)"
echo "result output $(build/sample | sed 1d | digest)"
objcopy -O binary -j .nv_fatbin -j .hip_fatbin build/sample build/gpu-code
echo "result gpu $(digest <build/gpu-code)"
echo "result program $(digest <build/sample)"
"""

TILE = """\
#pragma once
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

template <int kSeed, int kRounds>
__global__ void Tile(const float* in, float* out) {
  float t[8] = {};
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      t[i] = fmaf(t[(i + round + kSeed) % 8], in[threadIdx.x + round * 8 + i],
                  t[(i + 3) % 8] / (kSeed + i + 2.5f));
    }
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) out[threadIdx.x * 8 + i] = t[i];
}
"""

KERNELS = """\
#include "tile.h"

unsigned long {name}(const float* in, float* out) {{
  if (in != nullptr) {{
{launches}
  }}
  return {seed};
}}
"""

# The compiler frees nothing while it evaluates a constant, so its memory grows with the rounds.
TABLE = """\
namespace {{
struct State {{ unsigned long word[64]; }};

constexpr State Step(State state, int round) {{
  state.word[round % 64] = state.word[(round + 63) % 64] * 6364136223846793005UL + round;
  return state;
}}

constexpr unsigned long Last(int rounds) {{
  State state = {{}};
  for (int i = 0; i < 64; ++i) state.word[i] = i + {seed};
  for (int round = 0; round < rounds; ++round) state = Step(state, round);
  return state.word[0];
}}
}}

unsigned long {name}(const float*, float*) {{
  constexpr unsigned long kLast = Last({rounds});
  return kLast;
}}
"""

MAIN = """\
#include <Python.h>

#include <cstdio>

{declarations}

int main() {{
  std::puts(PY_VERSION);
{calls}
}}
"""

PYTHONS = tuple(f"3.{minor}" for minor in range(8, 16))


@dataclass(frozen=True)
class Unit:
    """`size` is the unrolled rounds of a "cu" or "hip" unit, and the peak MiB of a "cc" unit."""

    ending: str
    size: int


def unit_file(number: int, unit: Unit, edit: int = 0) -> dict[str, str]:
    """Each value of `edit` gives other device code, and another number when the program runs."""
    name, seed = f"unit{number}", 1000 * number + 100 * edit
    if unit.ending == "cc":
        rounds = (unit.size - TABLE_BASE_MIB) * TABLE_ROUNDS_PER_MIB
        text = TABLE.format(name=name, seed=seed, rounds=rounds)
    else:
        kernels = (min(left, ROUNDS_PER_KERNEL) for left in range(unit.size, 0, -ROUNDS_PER_KERNEL))
        launches = (
            f"    Tile<{seed + index}, {rounds}><<<1, 64>>>(in, out);"
            for index, rounds in enumerate(kernels)
        )
        text = KERNELS.format(name=name, seed=seed, launches="\n".join(launches))
    return {f"src/{name}.{unit.ending}": text}


def sample(units: Sequence[Unit], edit: int = 0) -> dict[str, str]:
    """By path, the files of a project that `bash build.sh` builds, in the order of `units`."""
    files: dict[str, str] = {}
    for number, unit in enumerate(units):
        files |= unit_file(number, unit, edit)
    names = [f"unit{number}" for number in range(len(units))]
    files["src/main.cc"] = MAIN.format(
        declarations="\n".join(f"unsigned long {name}(const float*, float*);" for name in names),
        calls="\n".join(f'  std::printf("%lu\\n", {name}(nullptr, nullptr));' for name in names),
    )
    files["Makefile"] = MAKEFILE.format(
        objects=" ".join(f"build/{path.removeprefix('src/')}.o" for path in files),
        libraries="-lamdhip64" if any(unit.ending == "hip" for unit in units) else "",
    )
    for version in PYTHONS:
        files[f"python/{version}/include/Python.h"] = f'#define PY_VERSION "{version}"\n'
    return files | {"build.sh": BUILD, "include/tile.h": TILE}


@dataclass(frozen=True)
class Case:
    """A project of one nvcc call, which is built, given `edit`, and built again."""

    title: str
    files: dict[str, str]
    edit: dict[str, str]
    # What the program must print after the edit.
    expected: str


def _case(
    title: str, flags: str, header: str = "", prepare: str = "", includes: str = "-Ifirst -Isecond"
) -> Case:
    def word(text: str) -> str:
        return f'#ifdef __CUDA_ARCH__\n#define WORD ""\n#else\n#define WORD "{text}"\n#endif\n'

    script = f"""
        {prepare}
        $LAUNCHER nvcc -gencode arch=compute_80,code=sm_80 {includes} {flags} -c k.cu -o k.o
        g++ k.o -o k -L/opt/cuda/lib -lcudart_static
        echo "result output $(./k)"
        """
    source = (
        '#include <cstdio>\n#include "word.h"\n'
        "__global__ void Set(int* out) { *out = 1; }\nint main() { std::puts(WORD); }\n"
    )
    files = {"build.sh": script, "k.cu": source, "first/empty.h": "", "second/word.h": word("old")}
    return Case(title, files, {header: word("new")} if header else {}, "new" if header else "old")


CASES = (
    _case("A header's host-only text changes", "-MD -MF k.d", "second/word.h"),
    _case("A new header hides one later in the -I path", "-MD -MF k.d", "first/word.h"),
    _case(
        "Nothing changes but pip's random folder",
        "-MD -MF k.d",
        prepare="""
            overlay=$(mktemp -d -u /tmp/pip-build-env-XXXXXXXX | tr A-Z a-z)/overlay
            mkdir -p "$overlay" && cp -r second "$overlay/include"
            """,
        includes='-I"$overlay/include"',
    ),
    _case(
        "Nothing changes, with PyTorch's dependency flags",
        "--generate-dependencies-with-compile --dependency-output k.d",
    ),
)
