# shellcheck shell=bash
# What build-debs and build-archive share. Source it; do not run it.

# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

here=$repo_root/deploy/packaging
programs=$repo_root/build/release/bin
output=$repo_root/build/packages
umask 022

# Takes the option $1 with the value $2, if it is one that both scripts have.
take_option() {
  case $1 in
    --programs) programs=$(realpath -m "${2:?needs a folder}") ;;
    --output) output=$(realpath -m "${2:?needs a folder}") ;;
    -h | --help) usage && exit ;;
    *) bad_usage "unknown option '$1'" ;;
  esac
}

# Checks for the tools named, and sets `version` and the scratch folder `work`.
begin() {
  local tool
  for tool in python3 strip "$@"; do
    have "$tool" || die "$tool is missing; run 'deploy/install-deps packaging'"
  done
  [[ -x $programs/buildctl-ml ]] ||
    die "$programs has no programs; run 'cmake --preset release && cmake --build --preset release'"
  version=$("$programs/buildctl-ml" --version)
  version=${version##* }
  # The same programs and commit then give the same bytes.
  : "${SOURCE_DATE_EPOCH:=$(git -C "$repo_root" log -1 --format=%ct 2>/dev/null || date +%s)}"
  export SOURCE_DATE_EPOCH
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$output"
}

# Puts the program $1, with its man page and completion, under the prefix $2.
add_program() {
  install -D "$programs/$1" "$2/bin/$1"
  strip --remove-section=.comment "$2/bin/$1"
  python3 "$here/manuals.py" "$programs/$1" "$2/share"
}

# Copies the manual to the new folder $1.
add_manual() {
  mkdir -p "$1"
  cp -r --no-preserve=mode "$repo_root/docs/." "$1"
}
