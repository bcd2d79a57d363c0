// Finding where a bake file declares names, so that they can be changed before buildx reads it.

#ifndef SERVER_PLAN_BAKE_DECLARATIONS_H_
#define SERVER_PLAN_BAKE_DECLARATIONS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace buildml::server {

struct Declaration {
  enum class Kind : uint8_t {
    // variable "NAME" {}
    kVariable,
    // NAME = …, outside any block.
    kGlobal,
    // NAME = …, directly in a target.
    kTargetAttribute,
  };

  Kind kind = Kind::kVariable;
  std::string name;
  // The offset of the name in the file's text.
  size_t offset = 0;
};

// The declarations of a bake file, in order. The file is JSON if `path` ends in ".json", and
// otherwise HCL. Errors of syntax are left for buildx to report.
std::vector<Declaration> FindDeclarations(absl::string_view path, absl::string_view text);

// The file with each declaration named as `rename` says. The uses of a name stay as they are.
std::string RenameDeclarations(absl::string_view path, absl::string_view text,
                               const std::function<std::string(const Declaration&)>& rename);

}  // namespace buildml::server

#endif  // SERVER_PLAN_BAKE_DECLARATIONS_H_
