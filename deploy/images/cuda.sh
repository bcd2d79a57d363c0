# shellcheck shell=bash
# The recipe of localhost/buildml-cuda, for deploy/make-image.

# shellcheck source=deploy/images/shared/debian.sh
source "${repo_root:?}/deploy/images/shared/debian.sh"

toolkit=${cache_dir:?}/cuda
[[ -f $toolkit/.wanted ]] || die "nvcc is missing: run 'deploy/install-deps test' with micromamba"
inputs+=("$toolkit/.wanted")
search_path=/opt/cuda/bin:$search_path

write_root_filesystem() {
  debian_with_python "$1"
  tar --append --file "$1" --owner=0 --group=0 --directory "$toolkit" \
    --transform 's,^\.,./opt/cuda,S' .
}
