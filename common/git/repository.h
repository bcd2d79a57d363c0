// Reading a git repository and moving its objects, through the git program.

#ifndef COMMON_GIT_REPOSITORY_H_
#define COMMON_GIT_REPOSITORY_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/base/subprocess.h"
#include "common/git/bounded.h"

namespace buildml::git {

// A file, symlink or submodule in a tree.
struct TreeEntry {
  std::string mode;
  std::string id;
  std::string path;

  bool is_file() const { return mode.starts_with("100"); }
  bool is_submodule() const { return mode == "160000"; }
  bool operator==(const TreeEntry&) const = default;
};

// The objects that the receiver of a pack already has.
struct Inventory {
  std::vector<std::string> commits;
  // The commits whose parents the receiver lacks, as in a shallow clone.
  std::vector<std::string> shallow;
};

bool IsObjectId(absl::string_view text);

// A handle on a repository; cheap to copy. Calls may run at once, except two calls of Import on one
// repository.
class Repository {
 public:
  // `env` is set for every git call.
  explicit Repository(Path git_dir, std::map<std::string, std::string> env = {});
  // Opens the bare repository at `git_dir`, making it if it is not there.
  static absl::StatusOr<Repository> OpenMirror(const Path& git_dir);

  const Path& git_dir() const { return git_dir_; }

  // "git ARGS" on this repository, with no prompts, hooks or replacement objects.
  Command GitCommand(const std::vector<std::string>& args) const;
  absl::StatusOr<std::string> Git(const std::vector<std::string>& args,
                                  const RunOptions& options = {}) const;
  // As Git, with the output split into its non-empty lines.
  absl::StatusOr<std::vector<std::string>> GitLines(const std::vector<std::string>& args,
                                                    const RunOptions& options = {}) const;

  // The `ids` that name an object in this repository.
  absl::StatusOr<std::vector<std::string>> Present(const std::vector<std::string>& ids) const;
  // Everything under a commit or a tree, in git's order. kOutOfRange if git's listing is longer
  // than `limit`.
  absl::StatusOr<std::vector<TreeEntry>> ListTree(const std::string& commit,
                                                  const std::function<bool()>& cancelled = {},
                                                  Bytes limit = kLongestOutput) const;
  // Reads the blob at `path` in `commit`. kNotFound if there is no such file; kOutOfRange if it is
  // larger than `limit`.
  absl::StatusOr<std::string> ReadBlob(const std::string& commit, const std::string& path,
                                       Bytes limit) const;
  // Reads a file of a commit. A Git LFS pointer is kFailedPrecondition, since it is not the file's
  // content.
  absl::StatusOr<std::string> ReadFile(const std::string& commit, const std::string& path,
                                       Bytes limit) const;

  // The tips of this repository's newest refs, and its shallow commits, so that the sender of a
  // pack can leave out what is here.
  absl::StatusOr<Inventory> ListInventory() const;
  absl::StatusOr<std::vector<std::string>> Shallow() const;
  // Streams a thin pack of `wants` and their history, less what `receiver` has.
  absl::Status WritePack(const std::vector<std::string>& wants, const Inventory& receiver,
                         const ByteSink& sink) const;
  // Imports the pack in the file `pack_fd`, checks that `tips` are then here with their history,
  // and calls Keep on them. `shallow` lists the sender's shallow commits. `cancelled` ends only the
  // steps that hold none of git's locks.
  absl::Status Import(int pack_fd, const std::vector<std::string>& tips,
                      const std::vector<std::string>& shallow,
                      const std::function<bool()>& cancelled = {}) const;
  // Checks that `ids` are here with their history.
  absl::Status CheckWhole(const std::vector<std::string>& ids,
                          const std::function<bool()>& cancelled = {}) const;
  // Protects `ids` and their history from git's garbage collection.
  absl::Status Keep(const std::vector<std::string>& ids) const;
  // Whether Keep has been called on every one of `ids`, so that each is here with its history.
  absl::StatusOr<bool> Keeps(const std::vector<std::string>& ids) const;

 private:
  absl::Status UpdateShallow(const std::vector<std::string>& added) const;

  Path git_dir_;
  std::map<std::string, std::string> env_;
};

}  // namespace buildml::git

#endif  // COMMON_GIT_REPOSITORY_H_
