// Questions about the commits in a mirror. None of them reaches a remote.

#ifndef SERVER_STORAGE_GIT_HISTORY_H_
#define SERVER_STORAGE_GIT_HISTORY_H_

#include <optional>
#include <string>
#include <vector>

#include "common/git/repository.h"

namespace buildml::server {

// The name in a mirror of a remote's full ref.
std::string MirroredRef(const std::string& ref);

// For each of `names`, a mirror's full ref or an object id, the commit it leads to, or nothing.
absl::StatusOr<std::vector<std::string>> FindCommits(const git::Repository& repository,
                                                     const std::vector<std::string>& names);

// Whether `commit` is `tip` or one of its ancestors. Both are in the mirror.
absl::StatusOr<bool> IsInHistory(const git::Repository& repository, const std::string& commit,
                                 const std::string& tip);

// Whether `commit` is reached from `tip` by first parents alone, which leaves out the commits that
// a merge brought along.
absl::StatusOr<bool> IsOnMainLine(const git::Repository& repository, const std::string& commit,
                                  const std::string& tip);

// Returns nullopt if the two commits have no history in common.
std::optional<std::string> FindMergeBase(const git::Repository& repository, const std::string& a,
                                         const std::string& b);

// The files that differ between two commits; a renamed one under both names. Nothing if that
// cannot be told.
std::optional<std::vector<std::string>> DifferingPaths(const git::Repository& repository,
                                                       const std::string& from,
                                                       const std::string& to);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_HISTORY_H_
