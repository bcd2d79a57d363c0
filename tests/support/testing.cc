#include "tests/support/testing.h"

namespace buildml::testing {

void Ok(const absl::Status& status) {
  INFO(status.ToString());
  REQUIRE(status.ok());
}

std::string ErrorOf(const absl::Status& status) {
  REQUIRE_FALSE(status.ok());
  return std::string(status.message());
}

void PutFile(const Path& path, const std::string& content, mode_t mode) {
  Ok(MakeDirectories(path.parent_path()));
  Ok(WriteFile(path, content, mode));
}

}  // namespace buildml::testing
