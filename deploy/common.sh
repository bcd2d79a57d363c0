# shellcheck shell=bash
# What the project's scripts share. Source it; do not run it.

repo_root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Downloaded tools and lint results stay outside the checkout, so a new clone reuses them.
cache_dir=${XDG_CACHE_HOME:-$HOME/.cache}/buildml
export repo_root cache_dir

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

bad_usage() {
  printf '%s: %s\n\n' "${0##*/}" "$*" >&2
  usage >&2
  exit 2
}

have() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif have sudo; then
    sudo "$@"
  else
    die "'$*' needs root, and sudo is not installed"
  fi
}

# Makes other scripts that ask for the same name wait until this one exits.
lock() {
  local descriptor
  mkdir -p "$cache_dir"
  exec {descriptor}>"$cache_dir/$1.lock"
  flock "$descriptor"
}

# Runs cmake, with the arguments after $1, once no other script is doing so in the build folder $1.
locked_cmake() {
  mkdir -p "$1"
  flock --close "$1" cmake "${@:2}"
}

# Prints "URI SUITE" for each source in this machine's apt lists that carries the label $1.
apt_sources() {
  # shellcheck disable=SC2016 # apt expands these fields.
  apt-get indextargets --format '$(REPO_URI) $(CODENAME)' "Label: $1" | sort -u
}

# Prints the URI of the Debian mirror that this machine uses.
debian_mirror() {
  local uri
  read -r uri _ < <(apt_sources Debian) ||
    die "apt knows no Debian mirror; run 'apt-get update' as root"
  echo "$uri"
}

# Runs apt-get in the folder $1 against one suite of that mirror, leaving the system's lists alone.
# $2 is "deb" or "deb-src", $3 is the suite, and the rest are apt-get's arguments.
private_apt() {
  local work=$1 mirror
  mkdir -p "$work/lists/partial"
  mirror=$(debian_mirror)
  echo "$2 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $3 main" \
    >"$work/sources.list"
  local apt=(
    apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$work/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$work"
    -o "APT::Sandbox::User=$(id -un)"
  )
  "${apt[@]}" update
  (cd "$work" && "${apt[@]}" "${@:4}")
}
