#!/bin/sh
# Runs in the container, and leaves the wheel for the Python $1 in wheelhouse/.
set -eu

project=$PWD
info=tree/minitriton-$VERSION.dist-info
cd "$(mktemp -d)"
mkdir -p "$info" "$project/wheelhouse"
cp -r "$project/minitriton" tree/

echo "compiling for $1 with $MAX_JOBS jobs"
printf '%s\n' "$project"/csrc/*.c | xargs -n 1 -P "$MAX_JOBS" gcc -O2 -fPIC -c
gcc -shared -o tree/minitriton/compiler.so ./*.o
(cd tree && python3 -B -c 'import minitriton; assert minitriton.block_size(100) == 128')

printf '%s\n' 'Metadata-Version: 2.1' 'Name: minitriton' "Version: $VERSION" >"$info/METADATA"
printf '%s\n' 'Wheel-Version: 1.0' 'Root-Is-Purelib: false' "Tag: $1-$1-linux_$(uname -m)" \
  >"$info/WHEEL"
python3 -m wheel pack --dest-dir "$project/wheelhouse" tree
