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
  // A git tree of the files whose bytes on disk differ from what a checkout of `tree` would write,
  // as when a filter changes them. Empty if there are none.
  std::string verbatim_tree;
  // Where this machine has the content of each Git LFS file, by its SHA-256.
  std::map<std::string, Path> lfs_content;
  // The paths of the submodules that are checked out.
  std::vector<std::string> submodules;
};

// Stores the files of `work` as git trees. `objects` must see the objects of `work`, and is the
// repository in which git-lfs keeps content. The file `wanted`, unless empty, is included even if
// git ignores it.
absl::StatusOr<DiskFiles> ReadDiskFiles(const WorkTree& work, const git::Repository& objects,
                                        const std::string& wanted);

}  // namespace buildml::client

#endif  // CLIENT_TREE_DISK_FILES_H_
