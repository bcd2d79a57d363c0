// Walking a tree of any depth, whose paths may be longer than the system can open.

#ifndef COMMON_BASE_TREE_WALK_H_
#define COMMON_BASE_TREE_WALK_H_

#include <cstdint>
#include <functional>

#include "common/base/file.h"

namespace buildml {

enum class WalkStep : uint8_t { kNext, kEnter, kStop };

// The callbacks of WalkTree. An entry is given as the *at system calls take it: the descriptor of
// its folder, which lasts only for the call, and its name. The top is AT_FDCWD and its path.
struct TreeVisitor {
  // Called once for each entry, and for a folder before anything in it.
  std::function<WalkStep(int folder, const char* name)> visit;
  // When set, called for each folder that was entered, after everything in it.
  std::function<void(int folder, const char* name)> leave;
};

// Calls `take` with each name in the open `folder`, and with whether it may be a folder's, until
// that returns false. Returns zero or an errno.
int ReadFolder(int folder, const std::function<bool(const char* name, bool may_be_folder)>& take);

// Visits `top` and what is under it, with no recursion and a few descriptors. It follows no
// symlink, never leaves the tree, and goes on past entries that vanish or move meanwhile. Returns
// zero, ECANCELED after kStop, or the errno of the first folder that could not be read.
int WalkTree(const Path& top, const TreeVisitor& visitor);

}  // namespace buildml

#endif  // COMMON_BASE_TREE_WALK_H_
