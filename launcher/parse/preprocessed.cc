#include "launcher/parse/preprocessed.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace buildml::launcher {
namespace {

// Takes a line that starts with "#", without its line feed.
void ReadDirective(absl::string_view line, absl::FunctionRef<std::string(absl::string_view)> rename,
                   Preprocessed& result) {
  const size_t open = line.find('"');
  const size_t close = line.rfind('"');
  if (line.size() > 2 && line[1] == ' ' && absl::ascii_isdigit(line[2]) && open < close) {
    const absl::string_view name = line.substr(open + 1, close - open - 1);
    if (absl::StartsWith(line.substr(close), "\" 1 3")) result.system_headers.emplace(name);
    absl::StrAppend(&result.text, line.substr(0, open + 1), rename(name), line.substr(close));
    return;
  }
  absl::StrAppend(&result.text, line);
  if (absl::StartsWith(line, "#pragma GCC pch_preprocess")) result.uses_precompiled_header = true;
  if (!absl::ConsumePrefix(&line, "#pragma ")) return;
  result.may_use_macros |= !StartsWithAny(
      line, {"GCC diagnostic ", "clang diagnostic ", "GCC visibility ", "GCC push_options",
             "GCC pop_options", "GCC target(\"", "GCC target (\"", "GCC system_header"});
}

}  // namespace

Preprocessed ReadPreprocessed(absl::string_view text,
                              absl::FunctionRef<std::string(absl::string_view)> rename) {
  Preprocessed result;
  result.text.reserve(text.size());
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const absl::string_view line = text.substr(start, end - start);
    if (absl::StartsWith(line, "#")) {
      ReadDirective(line, rename, result);
    } else {
      result.text.append(line.data(), line.size());
    }
    if (end < text.size()) result.text += '\n';
    start = end + 1;
  }
  for (size_t at = text.find(".inc"); at != absl::string_view::npos;
       at = text.find(".inc", at + 1)) {
    absl::string_view rest = text.substr(at);
    result.includes_in_assembly |= absl::StartsWith(rest, ".incbin");
    if (absl::ConsumePrefix(&rest, ".include")) {
      result.includes_in_assembly |=
          StartsWithAny(absl::StripLeadingAsciiWhitespace(rest), {"\"", "\\"});
    }
  }
  return result;
}

VerboseOutput ReadVerboseOutput(absl::string_view text) {
  constexpr absl::string_view kEnd = "End of search list.\n";
  const size_t end = text.find(kEnd);
  if (end == absl::string_view::npos) return {.diagnostics = std::string(text)};
  VerboseOutput result = {.search_path = Words()};
  bool in_list = false;
  for (absl::string_view line : absl::StrSplit(text.substr(0, end), '\n', absl::SkipEmpty())) {
    if (absl::ConsumePrefix(&line, "ignoring nonexistent directory \"") ||
        absl::ConsumePrefix(&line, "ignoring duplicate directory \"")) {
      result.search_path->emplace_back(absl::StripSuffix(line, "\""));
    } else if (absl::EndsWith(line, " search starts here:")) {
      in_list = true;
    } else if (in_list) {
      result.search_path->emplace_back(absl::StripPrefix(line, " "));
    } else if (!StartsWithAny(line, {"clang -cc1 version ", "  as it is a non-system "})) {
      absl::StrAppend(&result.diagnostics, line, "\n");
    }
  }
  absl::StrAppend(&result.diagnostics, text.substr(end + kEnd.size()));
  return result;
}

}  // namespace buildml::launcher
