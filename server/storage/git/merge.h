// Making the merge of a pull request into its base branch.

#ifndef SERVER_STORAGE_GIT_MERGE_H_
#define SERVER_STORAGE_GIT_MERGE_H_

#include <string>

#include "common/git/repository.h"

namespace buildml::server {

// Writes the merge of `head` into `base` to the repository, and returns its id. Its first parent is
// `base`. The id depends only on the two commits, so making it again finds the same cached results.
// kInvalidArgument if they conflict, with the files, or have no history in common.
absl::StatusOr<std::string> WriteMergeCommit(const git::Repository& repository,
                                             const std::string& base, const std::string& head);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_MERGE_H_
