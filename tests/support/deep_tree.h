// Trees whose paths are too long to open.

#ifndef TESTS_SUPPORT_DEEP_TREE_H_
#define TESTS_SUPPORT_DEEP_TREE_H_

#include <fcntl.h>
#include <sys/stat.h>

#include <string>

#include "tests/support/testing.h"

namespace buildml::testing {

// Nests `depth` folders called `name` in `top`, and returns the last, open.
inline Fd NestFolders(const Path& top, const std::string& name, int depth) {
  Ok(MakeDirectories(top));
  Fd folder = Ok(OpenFile(top, O_RDONLY));
  for (int level = 0; level < depth; ++level) {
    mkdirat(folder.get(), name.c_str(), 0755);
    folder = Fd(openat(folder.get(), name.c_str(), O_RDONLY | O_CLOEXEC));
  }
  REQUIRE(folder.valid());
  return folder;
}

inline void PutFileIn(const Fd& folder, const std::string& name, const std::string& content = "") {
  const Fd file(openat(folder.get(), name.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
  REQUIRE(file.valid());
  Ok(WriteAll(file.get(), content));
}

}  // namespace buildml::testing

#endif  // TESTS_SUPPORT_DEEP_TREE_H_
