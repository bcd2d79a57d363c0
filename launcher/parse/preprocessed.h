// Reading what a preprocessor writes.

#ifndef LAUNCHER_PARSE_PREPROCESSED_H_
#define LAUNCHER_PARSE_PREPROCESSED_H_

#include <optional>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "launcher/parse/words.h"

namespace buildml::launcher {

struct Preprocessed {
  // The text, with the file name in each line marker replaced.
  std::string text;
  // The files that were entered as system headers, by their real names.
  std::set<std::string> system_headers;
  // Whether a pragma may name a macro, which the compiler expands although the preprocessor did
  // not.
  bool may_use_macros = false;
  // Whether inline assembly may make the assembler read a file.
  bool includes_in_assembly = false;
  bool uses_precompiled_header = false;
};

// `rename` takes and gives a file name as it stands between the quotes of a line marker.
Preprocessed ReadPreprocessed(absl::string_view text,
                              absl::FunctionRef<std::string(absl::string_view)> rename);

// What a preprocessor that was given -v prints as errors.
struct VerboseOutput {
  // The folders that are searched for headers, and those that would be if they existed. Nothing if
  // the list is missing.
  std::optional<Words> search_path;
  // All that -v did not add.
  std::string diagnostics;
};

VerboseOutput ReadVerboseOutput(absl::string_view text);

}  // namespace buildml::launcher

#endif  // LAUNCHER_PARSE_PREPROCESSED_H_
