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
  // Records the source tree around `file` as it is now. The same files on the same commit give the
  // same ids. Outside git, a tree whose top is `home` or "/" is refused, so that it is not all
  // uploaded.
  static absl::StatusOr<Snapshot> Take(const PipelineFile& file, const Path& home);

  // The sorted ids of the snapshot's commits, tags and verbatim tree. The server needs each with
  // everything that it refers to.
  std::vector<std::string> Tips() const;
  // Stores the Git LFS files among `oids` that this machine has as one git tree, named by their
  // oids. Returns the tree's id, or an empty string if there are none.
  absl::StatusOr<std::string> StoreLfsContent(const std::set<std::string>& oids) const;

  TempDir scratch;
  // The user's repository, with the snapshot's new objects visible too.
  git::Repository objects;
  // The description that is sent to the server. The caller fills in `repository` and `user`.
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
