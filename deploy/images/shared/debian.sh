# shellcheck shell=bash
# For recipes whose image is a Debian.

inputs+=("${BASH_SOURCE[0]}")

# Writes to the tar file $1 the Debian release named $2, from this machine's mirrors. Further
# arguments are packages, or options of mmdebstrap's.
debian_with() {
  local tar=$1 release=$2 word settings mirror uri suite options=()
  shift 2
  mirror=$(debian_mirror)
  local sources=("deb $mirror $release main")
  while read -r uri suite; do
    if [[ $suite == "$release-security" ]]; then sources+=("deb $uri $suite main"); fi
  done < <(apt_sources Debian-Security)
  for word; do
    if [[ $word == -* ]]; then options+=("$word"); else options+=("--include=$word"); fi
  done
  # The mirror may be reachable only with this machine's proxy and clock settings.
  settings=$(apt-config dump --no-empty Acquire | grep -iE 'proxy|::check-' || true)
  # shellcheck disable=SC2016 # mmdebstrap gives its hooks the new root as $1.
  mmdebstrap --quiet --variant=essential --aptopt="${settings:-#}" \
    --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io \
    --customize-hook='rm "$1/etc/apt/apt.conf.d/99mmdebstrap"' \
    "${options[@]}" "$release" "$tar" "${sources[@]}"
}

# The same for a Debian 12 that can build and install wheels.
debian_with_python() {
  debian_with "$1" bookworm g++ python3 python3-{pip,setuptools,venv,wheel} \
    --dpkgopt=path-exclude=/usr/share/{doc,man}/\* "${@:2}"
}
