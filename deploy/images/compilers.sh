# shellcheck shell=bash
# The recipe of localhost/buildml-compilers, for deploy/make-image: nvcc, hipcc and the usual build
# tools, with the sccache and ccache that the compile benchmark measures in /opt/peers/bin.

# shellcheck source=deploy/images/shared/debian.sh
source "${repo_root:?}/deploy/images/shared/debian.sh"

toolkit=${cache_dir:?}/cuda
[[ -f $toolkit/.wanted ]] || die "nvcc is missing: run 'deploy/install-deps test' with micromamba"
inputs+=("$toolkit/.wanted")
search_path=/opt/cuda/bin:$search_path

write_root_filesystem() {
  local peers=${1%.tar}-peers
  debian_with_python "$1" hipcc libamdhip64-dev rocm-device-libs cmake make ninja-build
  micromamba create --yes --quiet --prefix "$peers" --override-channels -c conda-forge \
    sccache=0.11 ccache=4.14 >&2
  tar --append --file "$1" --owner=0 --group=0 --directory "$toolkit" \
    --transform 's,^\.,./opt/cuda,S' .
  tar --append --file "$1" --owner=0 --group=0 --directory "$peers" \
    --transform 's,^\.,./opt/peers,S' ./bin ./lib
}
