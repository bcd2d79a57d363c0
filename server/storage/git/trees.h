// Reading what a job's workspace will hold from git's objects, with no checkout.

#ifndef SERVER_STORAGE_GIT_TREES_H_
#define SERVER_STORAGE_GIT_TREES_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "common/base/paths.h"
#include "common/git/conversions.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

struct Submodule {
  std::string path;  // Within its parent.
  std::string url;   // As .gitmodules has it.
  std::string commit;
  // .gitmodules has "update = none", so a recursive clone leaves it out.
  bool is_skipped = false;
};

// Remembers the trees it has listed. Not thread-safe.
class Trees {
 public:
  static constexpr Bytes kMostRoom = MiB(512);

  // `room` bounds the memory of all the listings together, and of each selection, since submodules
  // can name any number of trees. A call that would pass it is kOutOfRange.
  explicit Trees(const Mirrors& mirrors, Bytes room = kMostRoom) : mirrors_(mirrors), room_(room) {}

  absl::StatusOr<const std::vector<git::TreeEntry>*> List(const v1::Checkout& checkout);
  // The entries of the filtered checkouts that `filter` selects, by their path in the workspace.
  absl::StatusOr<std::map<std::string, const git::TreeEntry*>> Select(
      const std::vector<v1::Checkout>& checkouts, const PathFilter& filter);
  absl::StatusOr<std::vector<Submodule>> Submodules(const v1::Checkout& checkout);
  absl::StatusOr<const git::Conversions*> ConversionsOf(const v1::Checkout& checkout);
  // Drops the listings, and with them all that List, Select and ConversionsOf gave.
  void Forget();

 private:
  const Mirrors& mirrors_;
  const Bytes room_;
  std::map<std::pair<std::string, std::string>, std::vector<git::TreeEntry>> listed_;
  std::map<std::pair<std::string, std::string>, git::Conversions> conversions_;
  Bytes listed_size_;
};

// `path` inside a checkout, as a path in the workspace.
std::string WorkspacePath(const v1::Checkout& checkout, const std::string& path);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_TREES_H_
