#include "agent/os/job_memory.h"

#include <linux/kcmp.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/os/files.h"

namespace buildml::agent {
namespace {

// The number after `key` at the start of a line of one of the kernel's files.
std::optional<int64_t> NumberAfter(absl::string_view text, absl::string_view key) {
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    int64_t number = 0;
    if (absl::ConsumePrefix(&line, key) &&
        absl::SimpleAtoi(absl::StripSuffix(line, "kB"), &number)) {
      return number;
    }
  }
  return std::nullopt;
}

Path ProcFile(pid_t pid, absl::string_view name) { return absl::StrCat("/proc/", pid, "/", name); }

// The memory of one process that no file backs.
struct OwnPages {
  pid_t pid = 0;
  Bytes anonymous;
  Bytes shared;
};

// Whether the two have one address space, as a child of vfork and its parent have until exec.
bool ShareAddressSpace(pid_t first, pid_t second) {
  return syscall(SYS_kcmp, first, second, KCMP_VM, 0, 0) == 0;
}

// `whole` with each page divided among the processes that map it. It stays whole for a process that
// this one may not inspect, and is nothing for one that has ended.
OwnPages ProportionalShare(const OwnPages& whole) {
  const std::string text = ReadFile(ProcFile(whole.pid, "smaps_rollup")).value_or("");
  if (const std::optional<int64_t> anonymous = NumberAfter(text, "Pss_Anon:")) {
    return {whole.pid, KiB(*anonymous), KiB(NumberAfter(text, "Pss_Shmem:").value_or(0))};
  }
  const std::string status = ReadFile(ProcFile(whole.pid, "status")).value_or("");
  return NumberAfter(status, "RssAnon:") ? whole : OwnPages();
}

// The size of the shared memory that `processes` have open. It may be in no resident set, as while
// a data loader's batch waits to be taken.
Bytes OpenSharedMemory(const std::vector<OwnPages>& processes) {
  constexpr int64_t kBlockBytes = 512;
  std::set<std::pair<dev_t, ino_t>> seen;
  Bytes total;
  for (const OwnPages& process : processes) {
    const Path folder = ProcFile(process.pid, "fd");
    for (const std::string& fd : ListFolder(folder).value_or(std::vector<std::string>())) {
      // Goes by the link's text, because stat would wait for a network file system that hangs.
      std::error_code error;
      const std::string target = std::filesystem::read_symlink(folder / fd, error);
      if (!target.starts_with("/dev/shm/") && !target.starts_with("/memfd:")) continue;
      struct stat file = {};
      if (stat((folder / fd).c_str(), &file) == 0 &&
          seen.emplace(file.st_dev, file.st_ino).second) {
        total += Bytes(file.st_blocks * kBlockBytes);
      }
    }
  }
  return total;
}

}  // namespace

std::optional<MemorySample> SampleCgroup(const Path& cgroup) {
  const absl::StatusOr<std::string> text = ReadFile(cgroup / "memory.stat");
  if (!text.ok()) return std::nullopt;
  const auto figure = [&text](absl::string_view key) {
    return Bytes(NumberAfter(*text, key).value_or(0));
  };
  // Linux has memory.peak from 5.19 on.
  const std::string peak = ReadFile(cgroup / "memory.peak").value_or("");
  return MemorySample{
      .held = figure("active_anon ") + figure("inactive_anon ") + figure("unevictable "),
      .cache = figure("active_file ") + figure("inactive_file ") + figure("slab_reclaimable "),
      .kernel_peak = Bytes(NumberAfter(peak, "").value_or(0)),
      .mapped_files = figure("file_mapped ")};
}

std::optional<int64_t> ReadMemoryKills(int fd) {
  struct statfs system = {};
  if (fstatfs(fd, &system) != 0 ||
      (system.f_type != CGROUP2_SUPER_MAGIC && system.f_type != CGROUP_SUPER_MAGIC)) {
    return std::nullopt;
  }
  return NumberAfter(ReadAt(fd, 0, 4096).value_or(""), "oom_kill ");
}

MemorySample SampleProcesses(const std::vector<pid_t>& processes, Bytes floor) {
  MemorySample sample;
  std::vector<OwnPages> found;
  for (const pid_t pid : processes) {
    const std::string status = ReadFile(ProcFile(pid, "status")).value_or("");
    const auto figure = [&status](absl::string_view key) {
      return NumberAfter(status, key).value_or(0);
    };
    if (ShareAddressSpace(pid, static_cast<pid_t>(figure("PPid:")))) continue;
    found.push_back({pid, KiB(figure("RssAnon:")), KiB(figure("RssShmem:"))});
    sample.mapped_files = std::max(sample.mapped_files, KiB(figure("RssFile:")));
  }
  const Bytes open = OpenSharedMemory(found);
  const auto total = [&] {
    OwnPages sum;
    for (const OwnPages& process : found) {
      sum.anonymous += process.anonymous;
      sum.shared += process.shared;
    }
    // Shared memory is often both open and mapped.
    return sum.anonymous + std::max(sum.shared, open);
  };
  if (total() <= floor) return sample;
  if (found.size() > 1) std::ranges::transform(found, found.begin(), ProportionalShare);
  sample.held = total();
  return sample;
}

}  // namespace buildml::agent
