#!/bin/sh
# Makes the wheel of the artifact $1 in dist/. XLA names the folder with the compiler's source.
set -eu

info=tree/$1-1.0.dist-info
mkdir -p "$info" "tree/$1" dist
if [ "$1" = minijax ]; then
  cp minijax/*.py tree/minijax/
  pure=true tag=py3-none-any
else
  gcc -O2 -fPIC -I "$XLA" -c csrc/runtime.c
  gcc -shared -o "tree/$1/runtime.so" runtime.o
  abi=cp$(echo "$PYTHON" | tr -d .)
  pure=false tag=$abi-$abi-linux_$(uname -m)
fi
printf '%s\n' 'Metadata-Version: 2.1' "Name: $1" 'Version: 1.0' >"$info/METADATA"
printf '%s\n' 'Wheel-Version: 1.0' "Root-Is-Purelib: $pure" "Tag: $tag" >"$info/WHEEL"
python3 -m wheel pack --dest-dir dist tree
