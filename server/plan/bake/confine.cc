#include "server/plan/bake/confine.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <thread>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kTimeLimit = absl::Seconds(30);
constexpr rlim_t kMemoryLimit = rlim_t{2} << 30;
constexpr rlim_t kOutputLimit = rlim_t{16} << 20;
constexpr size_t kKeptErrorBytes = 4096;

// Even with --print, buildx 0.13 creates or empties the `dest` of each output, wherever that is.
// Refusing would fail honest files too, so those calls return 0: success, and for openat the
// descriptor of /dev/null. Go makes no other calls for this. The filter binds the calling thread
// and its children for good.
absl::Status ConfineThread() {
  constexpr unsigned kPretend = SECCOMP_RET_ERRNO;
  auto filter = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mkdirat, 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_CREAT | O_TRUNC, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, kPretend),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  });
  const sock_fprog program = {.len = filter.size(), .filter = filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    return ErrnoError("cannot set a seccomp filter");
  }
  return absl::OkStatus();
}

absl::StatusOr<Process> StartConfined(const Command& command, const Stdio& stdio) {
  absl::StatusOr<Process> process;
  std::thread([&] {
    const absl::Status confined = ConfineThread();
    process = confined.ok() ? Process::Start(command, stdio) : confined;
  }).join();
  return process;
}

}  // namespace

absl::StatusOr<Output> RunConfined(const Command& command, const Path& scratch) {
  ASSIGN_OR_RETURN(const Fd out, OpenFile(scratch / "stdout", O_RDWR | O_CREAT | O_TRUNC));
  ASSIGN_OR_RETURN(const Fd err, OpenFile(scratch / "stderr", O_RDWR | O_CREAT | O_TRUNC));
  ASSIGN_OR_RETURN(Process process, StartConfined(command, {.out = out.get(), .err = err.get()}));
  // These fail only if the limit is lower already.
  const rlimit memory = {kMemoryLimit, kMemoryLimit};
  const rlimit file_size = {kOutputLimit, kOutputLimit};
  prlimit(process.pid(), RLIMIT_DATA, &memory, nullptr);
  prlimit(process.pid(), RLIMIT_FSIZE, &file_size, nullptr);

  const std::optional<int> exit_code = process.Wait(kTimeLimit);
  if (!exit_code) {
    return absl::InvalidArgumentError(absl::StrCat("it took over ", HumanDuration(kTimeLimit)));
  }
  ASSIGN_OR_RETURN(const int64_t size, FileSize(out.get()));
  if (static_cast<rlim_t>(size) >= kOutputLimit) {
    return absl::InvalidArgumentError(absl::StrCat("it printed over ", kOutputLimit >> 20, " MiB"));
  }
  Output output{.exit_code = *exit_code};
  ASSIGN_OR_RETURN(output.out, ReadAt(out.get(), 0, size));
  ASSIGN_OR_RETURN(output.err, ReadAt(err.get(), 0, kKeptErrorBytes));
  return output;
}

}  // namespace buildml::server
