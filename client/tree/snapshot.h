// A working tree, as git objects that can be sent to the server.

#ifndef CLIENT_TREE_SNAPSHOT_H_
#define CLIENT_TREE_SNAPSHOT_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "buildml/v1/runs.pb.h"
#include "client/tree/pipeline_file.h"
#include "common/base/file.h"
#include "common/git/repository.h"

namespace buildml::client {

// A working tree as git objects. New objects live in a temporary folder that the snapshot owns; the
// user's repository is only read.
struct Snapshot {
  // Records the tree around `file` as it is now. Equal trees on equal commits give equal ids.
  // `home` is refused as a tree outside git, as "/" is.
  static absl::StatusOr<Snapshot> Take(const PipelineFile& file, const Path& home);

  // The objects that the server must hold with their history, sorted.
  std::vector<std::string> Tips() const;
  // Stores the LFS content that it has of `oids` as a git tree. Gives its id, or nothing for none.
  absl::StatusOr<std::string> StoreLfsContent(const std::set<std::string>& oids) const;

  TempDir scratch;
  // Sees the user's objects and the new ones.
  git::Repository objects;
  // The tree's description, without `repository` and `user`, which the tree does not know.
  v1::WorkingTree tree;
  std::vector<std::string> remote_urls;
  // Where this machine has the content of each Git LFS file, by its SHA-256.
  std::map<std::string, Path> lfs_content;
  // The snapshot to send for each of `tree.submodules`.
  std::vector<Snapshot> submodules;
};

// `url` without a password, a token in place of a user name, or a query.
std::string WithoutCredentials(const std::string& url);

}  // namespace buildml::client

#endif  // CLIENT_TREE_SNAPSHOT_H_
