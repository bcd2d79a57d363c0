// The small text file that git stores in place of a Git LFS file.

#ifndef COMMON_GIT_LFS_POINTER_H_
#define COMMON_GIT_LFS_POINTER_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "common/base/file.h"

namespace buildml::git {

inline constexpr int64_t kLongestLfsPointer = 1023;

struct LfsPointer {
  // The content's SHA-256, in hex.
  std::string oid;
  int64_t size = 0;
  // Whether the pointer uses git-lfs extensions: programs that the content must go through, which
  // buildml does not have.
  bool has_extensions = false;
};

// Returns nullopt if git-lfs would not take `text` for a pointer.
std::optional<LfsPointer> ParseLfsPointer(absl::string_view text);

// Where git-lfs keeps an object in a repository's folder.
Path LfsObjectPath(const Path& git_dir, const std::string& oid);

}  // namespace buildml::git

#endif  // COMMON_GIT_LFS_POINTER_H_
