# shellcheck shell=bash
# The recipe of localhost/buildml-rocm, for deploy/make-image.

write_root_filesystem() {
  debian_with_python "$1" --include=hipcc,libamdhip64-dev,rocm-device-libs
}
