# shellcheck shell=bash
# The recipe of localhost/buildml-rocm, for deploy/make-image.

# shellcheck source=deploy/images/shared/debian.sh
source "${repo_root:?}/deploy/images/shared/debian.sh"

write_root_filesystem() {
  debian_with_python "$1" hipcc libamdhip64-dev rocm-device-libs
}
