# shellcheck shell=bash
# The recipe of localhost/buildml-rust, for deploy/make-image: BusyBox with Debian's rustc, which
# can compile no_std code to an object file there.

# shellcheck source=deploy/images/shared/borrow.sh
source "${repo_root:?}/deploy/images/shared/borrow.sh"

borrow /usr/bin/rustc \
  /usr/lib/rustlib/*/lib/lib{core,compiler_builtins,rustc_std_workspace_core}-*.rlib
