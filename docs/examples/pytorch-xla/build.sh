#!/bin/sh
# Compiles csrc/ into build/runtime.so.
set -eu

key=/run/service-key.json
echo "building as $(id -un), with a key of $(wc -c <$key) bytes"
mkdir -p build
cd build
# `compile` sets MAX_JOBS, and runs only as many of those at once as the job's CPUs and memory hold.
printf '%s\n' ../csrc/*.c | xargs -n 1 -P "$MAX_JOBS" gcc -O2 -fPIC -DWITH_CUDA="$WITH_CUDA" -c
gcc -shared -o runtime.so ./*.o
