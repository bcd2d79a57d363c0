// Running git on the user's files without changing their repository.

#ifndef CLIENT_TREE_WORK_TREE_H_
#define CLIENT_TREE_WORK_TREE_H_

#include <string>
#include <vector>

#include "client/tree/pipeline_file.h"
#include "common/git/repository.h"

namespace buildml::client {

// Runs git on the user's work tree, with the index and any new objects in a scratch folder.
class WorkTree {
 public:
  using Strings = std::vector<std::string>;

  // Sets up `scratch` with a copy of the user's index and an object folder that also sees the
  // user's objects.
  static absl::StatusOr<WorkTree> Open(const Path& top, const GitFolders& git, const Path& scratch);

  const Path& top() const { return top_; }
  const Path& git_dir() const { return repository_.git_dir(); }
  const Path& scratch() const { return scratch_; }

  // Runs git, and returns its output without the last line feed.
  absl::StatusOr<std::string> Git(const Strings& args, const std::string& input = "") const;
  absl::StatusOr<Strings> List(const Strings& args, char separator = '\n') const;
  // Runs a git command whose status 1 means "there is none", and returns an empty text for that.
  absl::StatusOr<std::string> Find(const Strings& args) const;

 private:
  WorkTree(Path top, const Path& git_dir, Path scratch);
  Command GitCommand(const Strings& args) const;

  Path top_;
  Path scratch_;
  git::Repository repository_;
};

// The folders of the repository whose work tree is `top`.
absl::StatusOr<GitFolders> GitFoldersOf(const Path& top);

}  // namespace buildml::client

#endif  // CLIENT_TREE_WORK_TREE_H_
