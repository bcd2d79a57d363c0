#include "server/storage/git/queue_branch.h"

#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/git/repository.h"

namespace buildml::server {

std::optional<QueueBranch> ParseQueueBranch(absl::string_view ref) {
  if (!absl::ConsumePrefix(&ref, kQueueBranchPrefix)) return std::nullopt;
  QueueBranch branch;
  const size_t slash = ref.rfind('/');
  if (slash == absl::string_view::npos) return branch;
  branch.base = std::string(ref.substr(0, slash));
  const std::vector<std::string> words = absl::StrSplit(ref.substr(slash + 1), '-');
  int64_t number = 0;
  if (words.size() == 3 && words[0] == "pr" && absl::SimpleAtoi(words[1], &number) && number > 0 &&
      git::IsObjectId(words[2])) {
    branch.pull_request = number;
    branch.parent = words[2];
  }
  return branch;
}

}  // namespace buildml::server
