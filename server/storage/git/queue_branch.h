// The branches that GitHub's merge queue makes, one for each merge group. No I/O.

#ifndef SERVER_STORAGE_GIT_QUEUE_BRANCH_H_
#define SERVER_STORAGE_GIT_QUEUE_BRANCH_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace buildml::server {

inline constexpr char kQueueBranchPrefix[] = "refs/heads/gh-readonly-queue/";

// The parts of "gh-readonly-queue/BASE/pr-NUMBER-PARENT". A part that cannot be read is empty.
struct QueueBranch {
  // The short name of the branch that the queue merges into.
  std::string base;
  // The last pull request of the group.
  int64_t pull_request = 0;
  // The commit that this pull request was put on top of: one of `base`, or the group's ahead of it.
  std::string parent;
};

inline bool IsQueueBranch(const std::string& ref) { return ref.starts_with(kQueueBranchPrefix); }

// Nullopt unless IsQueueBranch.
std::optional<QueueBranch> ParseQueueBranch(absl::string_view ref);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_QUEUE_BRANCH_H_
