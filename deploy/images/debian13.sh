# shellcheck shell=bash
# The recipe of localhost/buildml-debian13, for deploy/make-image: Debian 13, ready to build buildml.

# shellcheck source=deploy/images/shared/debian.sh
source "${repo_root:?}/deploy/images/shared/debian.sh"
# shellcheck source=deploy/build-packages.sh
source "$repo_root/deploy/build-packages.sh"
inputs+=("$repo_root/deploy/build-packages.sh")

write_root_filesystem() {
  local libraries
  mapfile -t libraries < <(build_libraries trixie)
  debian_with "$1" trixie catch2 "${build_tools[@]}" "${libraries[@]}"
}
