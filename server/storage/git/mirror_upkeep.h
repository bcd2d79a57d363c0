// Keeping mirrors quick, and deleting from them what no run needs any more.

#ifndef SERVER_STORAGE_GIT_MIRROR_UPKEEP_H_
#define SERVER_STORAGE_GIT_MIRROR_UPKEEP_H_

#include <functional>
#include <set>
#include <string>

#include "absl/time/time.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// Only one of these may work at a time. Runs go on meanwhile.
class MirrorUpkeep {
 public:
  MirrorUpkeep(Mirrors& mirrors, std::function<bool()> cancelled)
      : mirrors_(mirrors), cancelled_(std::move(cancelled)) {}

  // Folds the mirror's older refs into one, if there are `at_least` of them. No object is lost.
  absl::Status Fold(const std::string& mirror, size_t at_least, absl::Time now);
  // Deletes the commits, uploaded trees and Git LFS content that were folded before `limit`, but
  // for what a branch, a tag, a later use or one of `needed` leads to. `needed` may have any ids.
  absl::Status DeleteOldObjects(const std::string& mirror, absl::Time limit,
                                const std::set<std::string>& needed, absl::Time now);
  // Deletes the whole mirror unless it has been used since `limit`, and returns whether it did.
  absl::StatusOr<bool> DeleteIfUnused(const std::string& mirror, absl::Time limit);

 private:
  absl::Status KeepAgain(const std::string& mirror, const git::Repository& repository,
                         const std::set<std::string>& needed);
  absl::Status TrimLfsStores(const git::Repository& repository) const;
  absl::Status CollectGarbage(const std::string& mirror, const git::Repository& repository,
                              absl::Time now);

  Mirrors& mirrors_;
  const std::function<bool()> cancelled_;
};

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_MIRROR_UPKEEP_H_
