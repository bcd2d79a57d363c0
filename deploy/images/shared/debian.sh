# shellcheck shell=bash
# For the recipes of the images that tests/packaging uses.

inputs+=("${BASH_SOURCE[0]}")

# Writes to the tar file $1 the Debian release named $2, from this machine's mirror. Further
# arguments are packages, or options of mmdebstrap's.
debian_with() {
  local tar=$1 release=$2 word settings options=()
  shift 2
  for word; do
    if [[ $word == -* ]]; then options+=("$word"); else options+=("--include=$word"); fi
  done
  # The mirror may be reachable only with this machine's proxy and clock settings.
  settings=$(apt-config dump --no-empty Acquire | grep -iE 'proxy|::check-' || true)
  # shellcheck disable=SC2016 # mmdebstrap gives its hooks the new root as $1.
  mmdebstrap --quiet --variant=essential --aptopt="${settings:-#}" \
    --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io \
    --customize-hook='rm "$1/etc/apt/apt.conf.d/99mmdebstrap"' \
    "${options[@]}" "$release" "$tar" "deb $(debian_mirror) $release main"
}
