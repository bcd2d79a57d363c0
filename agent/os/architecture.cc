#include "agent/os/architecture.h"

#include <elf.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>
#include <string>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

// The word size, byte order and machine of an ELF file, as the bytes of its header have them.
absl::StatusOr<std::string> ElfArchitecture(const Path& file) {
  constexpr size_t kMachineAt = offsetof(Elf64_Ehdr, e_machine);
  constexpr size_t kSize = kMachineAt + sizeof(Elf64_Half);
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(file, O_RDONLY));
  ASSIGN_OR_RETURN(const std::string header, ReadAt(fd.get(), 0, kSize));
  if (header.size() < kSize || !header.starts_with(ELFMAG)) {
    return absl::InvalidArgumentError("it is not an ELF file");
  }
  return header.substr(EI_CLASS, 2) + header.substr(kMachineAt);
}

// The image is a job's, so its symlinks resolve inside `root`, and its /bin/sh is opened for
// reading only once that is known to be a regular file.
absl::StatusOr<std::string> ShellArchitecture(const Path& root) {
  ASSIGN_OR_RETURN(const Fd folder, OpenFile(root, O_PATH | O_DIRECTORY));
  const open_how how = {.flags = O_PATH | O_CLOEXEC,
                        .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  const Fd shell(static_cast<int>(syscall(SYS_openat2, folder.get(), "/bin/sh", &how, sizeof how)));
  struct stat info = {};
  if (fstat(shell.get(), &info) != 0 || !S_ISREG(info.st_mode)) {
    return absl::NotFoundError("the image has no shell");
  }
  return ElfArchitecture(absl::StrCat("/proc/self/fd/", shell.get()));
}

}  // namespace

bool IsForAnotherArchitecture(const Path& root) {
  const absl::StatusOr<std::string> shell = ShellArchitecture(root);
  return shell.ok() && shell != ElfArchitecture("/proc/self/exe");
}

}  // namespace buildml::agent
