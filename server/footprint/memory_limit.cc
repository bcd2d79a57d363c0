#include "server/footprint/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace buildml::server {
namespace {

// Lowers `limit` to the number in `file` of each cgroup from `mount` down to `group`. A container
// may have its own cgroup at the mount and lack the rest of the path.
void LowerToCgroup(const Path& mount, const Path& group, const char* file, Bytes& limit) {
  for (Path at = group.relative_path();; at = at.parent_path()) {
    int64_t bytes = 0;
    if (absl::SimpleAtoi(ReadFile(mount / at / file).value_or(""), &bytes) && bytes > 0) {
      limit = std::min(limit, Bytes(bytes));
    }
    if (at.empty()) return;
  }
}

}  // namespace

Bytes MemoryLimit(const Path& root) {
  Bytes limit(int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE));
  const Path mount = root / "sys/fs/cgroup";
  const std::string groups = ReadFile(root / "proc/self/cgroup").value_or("");
  for (const absl::string_view line : absl::StrSplit(groups, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (fields[1].empty()) {
      LowerToCgroup(mount, fields[2], "memory.max", limit);
      LowerToCgroup(mount, fields[2], "memory.high", limit);
    } else if (absl::c_linear_search(controllers, "memory")) {
      LowerToCgroup(mount / "memory", fields[2], "memory.limit_in_bytes", limit);
    }
  }
  return limit;
}

}  // namespace buildml::server
