#!/bin/sh
# Compiles csrc/ through sccache, into build/runtime.so.
set -eu

key=/run/cache-key.json
echo "building as $(id -un), with a key of $(wc -c <$key) bytes"
if [ "${SCCACHE_GCS_BUCKET-}" ]; then
  export SCCACHE_GCS_KEY_PATH=$key SCCACHE_GCS_RW_MODE=READ_WRITE
fi
sccache --start-server
mkdir -p build
cd build
printf '%s\n' ../csrc/*.c |
  xargs -n 1 -P "$MAX_JOBS" sccache gcc -O2 -fPIC -DWITH_CUDA="$WITH_CUDA" -c
gcc -shared -o runtime.so ./*.o
