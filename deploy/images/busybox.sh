# shellcheck shell=bash
# The recipe of localhost/buildml-busybox, for deploy/make-image. The image has no bash.

write_root_filesystem() {
  local root=${1%.tar} program
  mkdir -p "$root"/{bin,etc,root,tmp}
  chmod 1777 "$root/tmp"
  cp /bin/busybox "$root/bin/"
  for program in $(/bin/busybox --list); do
    [[ $program == busybox ]] || ln -s busybox "$root/bin/$program"
  done
  printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/sh >"$root/etc/passwd"
  printf '%s\n' root:x:0: nogroup:x:65534: >"$root/etc/group"
  tar --create --file "$1" --owner=0 --group=0 --directory "$root" .
}
