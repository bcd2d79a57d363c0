#!/bin/bash
# Makes one wheel in dist/, for the PYTHON, ARCH, TARGET and GPU_ARCHS that the pipeline sets.
set -euo pipefail

if [[ ${RELEASE_TAG-} ]]; then
  version=${RELEASE_TAG#v}
  version=${version/-rc/rc}+$TARGET
else
  version=$(<version.txt).dev$DAY+$TARGET
fi

package=tree/minitorch
info=tree/minitorch-$version.dist-info
mkdir -p "$info" dist
cp -r minitorch tree/

compiler=(gcc)
linker=()
if [[ $ARCH != "$(uname -m)" ]]; then
  compiler=(clang-15 "--target=$ARCH-linux-gnu")
  linker=(-fuse-ld=lld)
fi
"${compiler[@]}" -O2 -fPIC -c csrc/dot.c
"${compiler[@]}" "${linker[@]}" -shared -nostdlib -o $package/cpu.so dot.o

IFS=';' read -ra gpus <<<"${GPU_ARCHS-}"
flags=()
case $TARGET in
  cu*)
    for gpu in "${gpus[@]}"; do flags+=("--generate-code=arch=${gpu/sm/compute},code=$gpu"); done
    nvcc --fatbin "${flags[@]}" -o $package/kernels.fatbin csrc/scale.cu
    ;;
  rocm*) hipcc --genco "${gpus[@]/#/--offload-arch=}" -o $package/kernels.hipfb csrc/scale.cu ;;
esac

# The library is loaded with ctypes, so any interpreter can pack a wheel for any other.
abi=cp${PYTHON/./}
printf '%s\n' 'Metadata-Version: 2.1' 'Name: minitorch' "Version: $version" >"$info/METADATA"
printf '%s\n' 'Wheel-Version: 1.0' 'Root-Is-Purelib: false' "Tag: ${abi%t}-$abi-linux_$ARCH" \
  >"$info/WHEEL"
python3 -m wheel pack --dest-dir dist tree
