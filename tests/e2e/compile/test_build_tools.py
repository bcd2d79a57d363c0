"""Real build tools, unchanged, in host jobs, whose workspace has a new path each time."""

import zipfile

import pytest

from harness.tools import cuda_tool, tool

pytestmark = pytest.mark.host_jobs_only

LIBRARY = "#include <assert.h>\nint answer(int x) { assert(x); return 42; }\n"
MAIN = '#include <stdio.h>\nint answer(int);\nint main() { printf("got %d\\n", answer(1)); }\n'
# nvcc puts a process id in the symbols of such a unit.
ONLY_TEMPLATES = """
namespace { template <class T> __global__ void kernel(T* x) { *x *= 2; } }
template <class T> void launch(T* x) { kernel<<<1, 1>>>(x); }
template void launch(float*);
"""
CMAKE = "cmake_minimum_required(VERSION 3.18)\nproject(p C)\nadd_executable(p main.c library.c)\n"


def build(ctl, project, script, compile="true", status=0):
    """Runs the script in a job, and returns the job's log and its calls."""
    project.write("build.sh", script)
    file = project.pipeline(f"jobs: {{build: {{compile: {compile}, run: sh -e build.sh}}}}")
    run = ctl.run(file, status=status)
    return run, ctl.log(run.id, "build"), ctl.json("profile", run.id, "build")["hosts"][0]["calls"]


def verdicts(calls, *names):
    return [call["verdict"] for call in calls if call["unit"].rpartition("/")[2] in names]


@pytest.mark.parametrize(
    "script",
    [
        "cmake -B out -G Ninja -DCMAKE_BUILD_TYPE=Debug && ninja -C out",
        "cmake -B out -G 'Unix Makefiles' -DCMAKE_C_COMPILER_LAUNCHER=sccache && make -C out",
        "meson setup out && ninja -C out",
    ],
)
def test_a_second_build_compiles_only_what_changed(agent, ctl, project, script):
    tool(script.split()[0])
    project.write("library.c", LIBRARY)
    project.write("main.c", MAIN)
    project.write("CMakeLists.txt", CMAKE)
    project.write("meson.build", "project('p', 'c')\nexecutable('p', 'main.c', 'library.c')\n")
    _, log, calls = build(ctl, project, f"{script} && out/p")
    assert "got 42" in log
    assert verdicts(calls, "library.c", "main.c") == ["miss", "miss"]

    project.write("main.c", MAIN.replace("got", "has"))
    _, log, calls = build(ctl, project, f"{script} && out/p")
    assert "has 42" in log
    assert verdicts(calls, "library.c") == ["hit"]
    assert [call["reason"] for call in calls if call["unit"] == "main.c"] == ["its source changed"]


def write_wheel_of_headers(file):
    info = "headers-1.dist-info"
    file.parent.mkdir()
    with zipfile.ZipFile(file, "w") as wheel:
        wheel.writestr("headers/__init__.py", "")
        wheel.writestr("headers/where.h", "const char* where(void) { return __FILE__; }\n")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: headers\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


def test_pips_random_folders_do_not_spoil_a_hit(agent, ctl, project):
    write_wheel_of_headers(project.path / "wheels/headers-1-py3-none-any.whl")
    project.write("ext/ext.c", f"#include <where.h>\n{LIBRARY}")
    project.write(
        "ext/pyproject.toml", '[build-system]\nrequires = ["setuptools", "wheel", "headers"]\n'
    )
    project.write(
        "ext/setup.py",
        "import headers, os, setuptools\n"
        "sources, folders = [os.path.abspath('ext.c')], [os.path.dirname(headers.__file__)]\n"
        "extension = setuptools.Extension('ext', sources, include_dirs=folders)\n"
        "setuptools.setup(name='ext', version='1', ext_modules=[extension])\n",
    )
    # From an archive, pip also unpacks the source in a random folder.
    script = """
        tar -czf ext-1.tar.gz ext
        /usr/bin/python3 -m pip wheel --no-index -f wheels -f /usr/share/python-wheels ext-1.tar.gz
        unzip -q ext-1-*.whl
        grep -ao '/tmp/[a-z0-9./-]*where.h' ext.*.so
        """
    for verdict in "miss", "hit":
        _, log, calls = build(ctl, project, script)
        assert verdicts(calls, "ext.c") == [verdict]
        assert "\n/tmp/pip-build-env/overlay/" in log


def test_a_new_architecture_is_compiled_alone(agent, ctl, project):
    """nvcc is called by its path and with the flags of PyTorch's extension builder."""
    project.write("k.cu", ONLY_TEMPLATES)
    nvcc = f"{cuda_tool('nvcc')} --generate-dependencies-with-compile --dependency-output k.d"
    script = f"""
        {nvcc} -c $PWD/k.cu -o k.o -gencode=arch=compute_80,code=sm_80
        {nvcc} -c $PWD/k.cu -o k.o -gencode=arch=compute_80,code=sm_80 -t2 \\
          -gencode=arch=compute_90,code=sm_90
        {cuda_tool("cuobjdump")} --list-elf k.o && grep -c $PWD/k.cu k.d
        """
    _, log, calls = build(ctl, project, script)
    assert "sm_80.cubin" in log
    assert "sm_90.cubin" in log
    assert [(call["device_steps"], call["cached_device_steps"]) for call in calls] == [
        (2, 0),
        (4, 2),
    ]


def test_a_path_that_the_code_uses_is_never_another_builds(agent, ctl, project):
    """At -O2, gcc writes the path in pieces, so a search of the object does not find it."""
    project.write("copy.c", "void copy(char* to) { __builtin_strcpy(to, DATA); }\n")
    project.write(
        "main.c",
        "#include <stdio.h>\nvoid copy(char*);\nchar s[999];\nint main() { copy(s); puts(s); }\n",
    )
    script = """
        mkdir pip-req-build-$1 && cp *.c pip-req-build-$1 && cd pip-req-build-$1
        gcc -O2 -DDATA="\\"../pip-req-build-$1\\"" -c copy.c && gcc main.c copy.o && ./a.out
        """
    for random in "aaaaaaaa", "bbbbbbbb":
        log = build(ctl, project, script.replace("$1", random))[1]
        assert f"../pip-req-build-{random}" in log.splitlines()


def test_nvcc_passes_verification_in_any_checkout(agent, ctl, project, tmp_path):
    """cicc names a temporary folder in its code, and ptxas records the source's time."""
    project.write("k.cu", ONLY_TEMPLATES)
    script = f"cp k.cu {tmp_path} && cd {tmp_path} && {cuda_tool('nvcc')} -c k.cu -lineinfo"
    build(ctl, project, script)
    _, _, calls = build(ctl, project, script, "{verify: 100%}")
    assert [(call["verdict"], call["verified"]) for call in calls] == [("hit", True)]


def test_a_call_that_is_not_understood_is_compiled_and_counted(agent, ctl, project):
    project.write("library.c", LIBRARY)
    project.write("data.c", 'asm(".incbin \\"library.c\\"");\n')
    script = """
        gcc -c library.c --coverage && test -s library.gcno
        gcc -c library.c -fstack-usage && test -s library.su
        gcc -c data.c && grep -q answer data.o
        gcc -c library.c -o /dev/null && test -c /dev/null
        bash -c 'gcc -c library.c -include <(echo "int piped;")' && grep -q piped library.o
        ! gcc -c library.c -Dx=
        """
    _, log, calls = build(ctl, project, script)
    assert "error:" in log
    assert [(call["verdict"], call["reason"]) for call in calls] == [
        ("uncached", "a flag reads or writes other files"),
        ("uncached", "a flag reads or writes other files"),
        ("uncached", "its inline assembly reads a file"),
        ("uncached", "its output is not a plain file"),
        ("uncached", "one of its files cannot be read"),
        ("failed", ""),
    ]


def test_verification_fails_the_job_and_evicts(agent, ctl, project):
    """An assembler that obeys a variable stands for a compiler that the key does not cover."""
    project.write("library.c", LIBRARY)
    project.write("tools/as", '#!/bin/sh\nexec /usr/bin/as --defsym "$MARK=1" "$@"\n').chmod(0o755)
    script = "PATH=$PWD/tools:$PATH MARK={} gcc -c library.c || true; nm library.o || true"
    build(ctl, project, script.format("poisoned"))
    assert "poisoned" in build(ctl, project, script.format("sound"))[1]

    run, log, calls = build(ctl, project, script.format("sound"), "{verify: 100%}", status=1)
    assert run.job("build")["failure"] == "compile_check"
    assert "poisoned" not in log

    _, log, calls = build(ctl, project, script.format("sound"), "{verify: 100%}")
    assert "a sound" in log
    assert [(call["verdict"], call["verified"]) for call in calls] == [("hit", True)]


def test_a_sanitized_program_runs_with_options_of_its_own(agent, ctl, project):
    project.write("library.c", LIBRARY)
    project.write("main.c", MAIN)
    script = "gcc -fsanitize=address main.c library.c && ASAN_OPTIONS=detect_leaks=0 ./a.out"
    assert "got 42" in build(ctl, project, script)[1]


def test_no_more_compilers_run_than_the_job_has_cpus(fleet, ctl, project):
    fleet.add_agent(cpus=2)
    project.write(
        "tools/as",
        "#!/bin/sh\nmkdir running.$$; ls -d running.* | wc -l >>counts; sleep 0.1\n"
        'rmdir running.$$; exec /usr/bin/as "$@"\n',
    ).chmod(0o755)
    script = """
        for i in $(seq 12); do
          echo "int f$i;" >$i.c; PATH=$PWD/tools:$PATH gcc -c $i.c &
        done
        wait; echo "at most $(sort -n counts | tail -1)"
        """
    _, log, calls = build(ctl, project, script)
    assert len(calls) == 12
    assert {"at most 1", "at most 2"} & set(log.splitlines())
