// A temporary git index over a repository's objects.

#ifndef COMMON_GIT_SCRATCH_INDEX_H_
#define COMMON_GIT_SCRATCH_INDEX_H_

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "common/git/repository.h"

namespace buildml::git {

// A temporary git index. Git sees no settings or attributes here but the .gitattributes files that
// were added, so it gives the same answers and files on every machine.
class ScratchIndex {
 public:
  // Makes an index of `entries` in a folder under `scratch`. `objects` is a repository's "objects"
  // folder.
  static absl::StatusOr<ScratchIndex> Create(const Path& objects, const Path& scratch,
                                             const std::vector<TreeEntry>& entries);

  // "git ARGS" on the index, with an empty work tree.
  absl::StatusOr<std::string> Git(const std::vector<std::string>& args,
                                  const std::string& input = "") const;
  // Stores the entries as a tree, and gives its id.
  absl::StatusOr<std::string> WriteTree() const;
  // Writes the entries at `paths` under `folder`, as a checkout would, over whatever is there.
  absl::Status CheckOut(const std::vector<std::string>& paths, const Path& folder,
                        const std::function<bool()>& cancelled = nullptr) const;
  // Has CheckOut write the blobs' very bytes, whatever any .gitattributes file says.
  absl::Status DisableConversions() const;

 private:
  ScratchIndex(TempDir folder, Path objects)
      : folder_(std::move(folder)), objects_(std::move(objects)) {}
  Command GitCommand(std::vector<std::string> args, const Path& work_tree) const;

  TempDir folder_;
  Path objects_;
};

// Each of `paths` with a NUL after it, as git's "-z --stdin" takes them.
std::string NulTerminated(const std::vector<std::string>& paths);

}  // namespace buildml::git

#endif  // COMMON_GIT_SCRATCH_INDEX_H_
