// The contexts, functions and operators that `${{ }}` can name.

#ifndef COMMON_PIPELINE_EXPRESSION_NAMES_H_
#define COMMON_PIPELINE_EXPRESSION_NAMES_H_

#include <array>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "common/pipeline/expression.h"

namespace buildml::pipeline {

// The limit on terms bounds the depth of the tree, and so of every recursion over it.
inline constexpr int kMostTerms = 300;

struct FunctionSyntax {
  absl::string_view name;
  Operation operation;
  size_t fewest;
  size_t most;
  absl::string_view usage;
};

// The operators that order their sides. A sign comes before any that it starts with.
inline constexpr std::array<std::pair<absl::string_view, Operation>, 4> kOrderings = {{
    {"<=", Operation::kAtMost},
    {"<", Operation::kLess},
    {">=", Operation::kAtLeast},
    {">", Operation::kGreater},
}};

// The error of each suggests a name that exists.
absl::StatusOr<const FunctionSyntax*> FunctionNamed(absl::string_view name);
absl::StatusOr<Context> ContextNamed(absl::string_view name);

template <typename... Parts>
absl::Status Wrong(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_EXPRESSION_NAMES_H_
