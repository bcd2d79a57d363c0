#include "launcher/system/child.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/status.h"

namespace buildml::launcher {
namespace {

std::vector<char*> Pointers(const Words& words) {
  std::vector<char*> pointers;
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// Runs between fork and exec, where only system calls are safe.
[[noreturn]] void BecomeChild(const char* program, char** argv, char** variables, int out,
                              int err) {
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  const int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  // If the score cannot be raised, the kernel still prefers the largest process.
  [[maybe_unused]] const ssize_t written = write(score, "1000", 4);
  dup2(out, STDOUT_FILENO);
  dup2(err, STDERR_FILENO);
  execve(program, argv, variables);
  _exit(127);
}

absl::StatusOr<std::string> ReadCaptured(const Fd& file) {
  ASSIGN_OR_RETURN(const int64_t size, FileSize(file.get()));
  return ReadAt(file.get(), 0, size);
}

}  // namespace

bool Ended::WasKilled() const {
  if (status == 0) return false;
  // gcc, clang, nvcc and sh each report such a child in words of their own.
  const auto says = [this](const char* words) { return absl::StrContains(err, words); };
  return status == 128 + SIGKILL || says("Killed signal") || says("[Killed]") ||
         says("Killed (program") || says("execute command: Killed") || says("due to signal 9") ||
         absl::StartsWith(err, "Killed\n") || says("\nKilled\n");
}

Environment CurrentEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    environment.insert(
        std::pair<std::string, std::string>(absl::StrSplit(*entry, absl::MaxSplits('=', 1))));
  }
  return environment;
}

Words ProgramCandidates(const std::string& name, const Environment& environment) {
  if (absl::StrContains(name, '/')) return {name};
  const auto path = environment.find("PATH");
  const std::string folders = path == environment.end() ? "/bin:/usr/bin" : path->second;
  Words candidates;
  for (const absl::string_view folder : absl::StrSplit(folders, ':')) {
    candidates.push_back(absl::StrCat(folder.empty() ? "." : folder, "/", name));
  }
  return candidates;
}

absl::StatusOr<std::string> FindProgram(const std::string& name, const Environment& environment) {
  for (const std::string& candidate : ProgramCandidates(name, environment)) {
    std::error_code error;
    if (access(candidate.c_str(), X_OK) == 0 && !std::filesystem::is_directory(candidate, error)) {
      return candidate;
    }
  }
  return absl::NotFoundError("cannot find " + name);
}

absl::StatusOr<Ended> RunChild(const Words& argv, const Environment& environment) {
  ASSIGN_OR_RETURN(const std::string program, FindProgram(argv.front(), environment));
  Words variables;
  for (const auto& [name, value] : environment) variables.push_back(name + "=" + value);
  std::vector<char*> argv_pointers = Pointers(argv);
  std::vector<char*> variable_pointers = Pointers(variables);
  const Fd out(memfd_create("out", MFD_CLOEXEC));
  const Fd err(memfd_create("err", MFD_CLOEXEC));
  if (!out.valid() || !err.valid()) return ErrnoError("cannot keep a compiler's output");

  const absl::Time start = SteadyNow();
  const pid_t pid = fork();
  if (pid < 0) return ErrnoError("cannot start " + program);
  if (pid == 0) {
    BecomeChild(program.c_str(), argv_pointers.data(), variable_pointers.data(), out.get(),
                err.get());
  }
  int status = 0;
  rusage usage = {};
  while (wait4(pid, &status, 0, &usage) < 0) {
    if (errno != EINTR) return ErrnoError("cannot wait for " + program);
  }
  Ended ended = {.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                 .peak_memory = KiB(usage.ru_maxrss),
                 .time = SteadyNow() - start};
  ASSIGN_OR_RETURN(ended.out, ReadCaptured(out));
  ASSIGN_OR_RETURN(ended.err, ReadCaptured(err));
  return ended;
}

}  // namespace buildml::launcher
