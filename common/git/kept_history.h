// Git reads every ref in each fetch and each check of a history, so a ref for each kept object
// would slow a mirror down for good. Older refs are therefore folded into a chain of commits under
// one ref. Each link has the link before it and the folded commits as its parents, the folded trees
// in its tree, and the time of the fold as its message.

#ifndef COMMON_GIT_KEPT_HISTORY_H_
#define COMMON_GIT_KEPT_HISTORY_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/git/repository.h"

namespace buildml::git {

// With up to this many refs to fold, a mirror is not noticeably slower than with none.
inline constexpr size_t kRefsWorthFolding = 256;

struct FoldRule {
  // Nothing is folded unless there are at least this many refs to fold.
  size_t at_least = kRefsWorthFolding;
  // True for a ref that must stay, given its name and its object's id.
  std::function<bool(const std::string& ref, const std::string& id)> is_in_use;
};

// Folds the refs that Repository::Keep made, and those under refs/other/, and returns how many.
// Annotated tags stay, since no commit can name one, and so do the newest commits, from which a
// sender learns what is here. Nothing else may write to the repository meanwhile.
absl::StatusOr<size_t> FoldRefs(const Repository& repository, const FoldRule& rule, absl::Time now);

struct KeptLink {
  absl::Time time;
  std::string tree;
  std::vector<std::string> commits;
};

// The newest `most` links, newest first. A negative `most` is no limit.
absl::StatusOr<std::vector<KeptLink>> ReadKeptLinks(const Repository& repository, int most = -1);
// Writes a chain of `links`, which are newest first, and returns its tip. No ref changes.
absl::StatusOr<std::string> WriteKeptChain(const Repository& repository,
                                           const std::vector<KeptLink>& links);
// Makes the chain at `tip` the repository's. What only the old chain kept becomes garbage.
absl::Status SetKeptChain(const Repository& repository, const std::string& tip);

// The trees that are kept for their own sake, by a ref or by a link.
absl::StatusOr<std::vector<std::string>> ListKeptTrees(const Repository& repository);

}  // namespace buildml::git

#endif  // COMMON_GIT_KEPT_HISTORY_H_
