// Reading a working tree's files as they are on the disk, whatever git has been told to overlook.

#ifndef CLIENT_TREE_DISK_FILES_H_
#define CLIENT_TREE_DISK_FILES_H_

#include <map>
#include <string>
#include <vector>

#include "client/tree/work_tree.h"

namespace buildml::client {

struct DiskFiles {
  // The tree that `git add --all` would make.
  std::string tree;
  // The tree of the files that a checkout of `tree` would not write as they are. Empty: none.
  std::string verbatim_tree;
  // Where this machine has the content of each Git LFS file, by its SHA-256.
  std::map<std::string, Path> lfs_content;
  // The paths of the submodules that are checked out.
  std::vector<std::string> submodules;
};

// `objects` sees the objects of `work`, and is where git-lfs keeps its own. The file `wanted` is
// taken even if git ignores it; it may be empty.
absl::StatusOr<DiskFiles> ReadDiskFiles(const WorkTree& work, const git::Repository& objects,
                                        const std::string& wanted);

}  // namespace buildml::client

#endif  // CLIENT_TREE_DISK_FILES_H_
