#include "agent/os/own_process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace buildml::agent {

uint32_t OwnUserId() { return geteuid(); }

uint32_t OwnGroupId() { return getegid(); }

Path OwnProcFolder() { return absl::StrCat("/proc/", getpid()); }

absl::Status ChangeWorkingFolder(const Path& folder) {
  if (chdir(folder.c_str()) == 0) return absl::OkStatus();
  return ErrnoError("cannot enter " + folder.string());
}

absl::Status ForkDetached(const char* name, absl::FunctionRef<void()> work) {
  const pid_t parent = fork();
  if (parent < 0) return ErrnoError("cannot start a process");
  if (parent == 0) {
    if (fork() == 0) {
      prctl(PR_SET_NAME, name);
      work();
    }
    _exit(0);
  }
  waitpid(parent, nullptr, 0);
  return absl::OkStatus();
}

}  // namespace buildml::agent
