# shellcheck shell=bash
# The recipe of localhost/buildml-systemd, for deploy/make-image: a Debian 12 that boots, with what
# buildml's packages depend on and recommend.

# shellcheck source=deploy/images/shared/debian.sh
source "${repo_root:?}/deploy/images/shared/debian.sh"

write_root_filesystem() {
  debian_with "$1" bookworm systemd-sysv dbus procps man-db bash-completion zsh \
    adduser ca-certificates git \
    dbus-user-session fuse-overlayfs nftables podman runc slirp4netns uidmap \
    libarchive13 libcurl4 libgrpc++1.51 libprometheus-cpp-core1.0 libspdlog1.10 libsqlite3-0 \
    libexpat1 libseccomp2 libtcmalloc-minimal4 libyaml-cpp0.7
}
