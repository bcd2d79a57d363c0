# shellcheck shell=bash
# For recipes whose image is BusyBox and some of this machine's files, which needs no download.

inputs+=("${BASH_SOURCE[0]}" "${repo_root:?}/deploy/images/busybox.sh")

# Names the files and folders. The shared libraries that they load come with them.
borrow() {
  local path
  for path; do
    [[ -e $path ]] || die "$path is missing: run 'deploy/install-deps test'"
  done
  borrowed=("$@")
}

borrowed_libraries() {
  # ldd fails for a script, which loads none.
  { find -L "${borrowed[@]}" -type f \( -executable -o -name '*.so' \) -exec ldd {} + || true; } \
    2>/dev/null | grep -oP '\s\K/\S+(?= \(0x)' | sort -u
}

write_root_filesystem() {
  local root=${1%.tar}
  # shellcheck source=/dev/null
  (source "$repo_root/deploy/images/busybox.sh" && write_root_filesystem "$1")
  echo builder:x:1000:1000::/tmp:/bin/sh >>"$root/etc/passwd"
  echo builder:x:1000: >>"$root/etc/group"
  { printf '%s\n' "${borrowed[@]}" && borrowed_libraries; } | sed 's,^/,,' |
    tar --create --dereference --exclude='config-3.*' --directory / --files-from - |
    tar --extract --directory "$root"
  tar --create --file "$1" --owner=0 --group=0 --directory "$root" .
}
