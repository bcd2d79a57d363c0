// As much of a Dockerfile as tells which images it is built from.

#ifndef SERVER_PLAN_BAKE_DOCKERFILE_H_
#define SERVER_PLAN_BAKE_DOCKERFILE_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml::server {

struct Dockerfile {
  // The value of a `--from`, or of a mount's `from`.
  struct Source {
    std::string name;
    int line = 0;
  };

  struct Stage {
    std::string name;  // In lower case; empty without AS.
    std::string base;  // As written, with variables not expanded.
    std::vector<std::string> flags;
    // The first and last lines of the stage's FROM instruction, counted from 1.
    int line = 0;
    int last_line = 0;
    std::vector<Source> sources;
    // The sources under ONBUILD, which the stages built on this one use.
    std::vector<Source> inherited_sources;
  };

  // Parses a Dockerfile. An error about a particular line starts with "line N: ".
  static absl::StatusOr<Dockerfile> Parse(absl::string_view text);

  std::string syntax;
  char escape = '\\';
  // "NAME" or "NAME=DEFAULT", for the ARGs before the first FROM.
  std::vector<std::string> arguments;
  std::vector<Stage> stages;  // Never empty.
};

// The values of build arguments, by name. One that could not be worked out holds an error, which
// fails only the words that use it.
using BuildArguments = std::map<std::string, absl::StatusOr<std::string>>;

// Bounds the time and memory that one Dockerfile's variables take, in bytes copied or compared.
class ExpansionBudget {
 public:
  // Deducts `times` × `bytes` from the budget. If less is left, it deducts nothing and returns an
  // error.
  absl::Status Spend(size_t bytes, size_t times = 1);

 private:
  size_t left_ = size_t{64} << 20;
};

// `word` without its quotes and escapes, and with its variables filled in.
absl::StatusOr<std::string> ExpandWord(absl::string_view word, const BuildArguments& arguments,
                                       char escape, ExpansionBudget& budget);

}  // namespace buildml::server

#endif  // SERVER_PLAN_BAKE_DOCKERFILE_H_
