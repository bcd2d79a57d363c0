# shellcheck shell=bash
# The recipe of localhost/buildml-toolbox, for deploy/make-image: BusyBox with this machine's gcc
# and Python, and a user named builder. It is small enough to push and commit in seconds.

# shellcheck source=deploy/images/shared/borrow.sh
source "${repo_root:?}/deploy/images/shared/borrow.sh"

gcc_folder=$(dirname "$(gcc -print-libgcc-file-name)")
system_libraries=/usr/lib/$(gcc -print-multiarch)
borrow /usr/bin/{gcc,as,ld,python3} \
  "$gcc_folder"/{cc1,collect2,liblto_plugin.so,crt*.o,libgcc.a,libgcc_s.so} \
  "$system_libraries"/{crt?.o,libc.so,libc_nonshared.a,libgcc_s.so.1} \
  /usr/include/stdc-predef.h /usr/lib/python3.11 /usr/lib/python3/dist-packages/wheel
