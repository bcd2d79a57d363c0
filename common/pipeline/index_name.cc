#include "common/pipeline/index_name.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/pipeline/diagnostics.h"

namespace buildml::pipeline {

absl::Status CheckIndexName(absl::string_view name) {
  constexpr size_t kMostParts = 8;
  constexpr size_t kLongest = 200;
  const std::vector<absl::string_view> parts = absl::StrSplit(name, '/');
  if (name.size() <= kLongest && parts.size() <= kMostParts &&
      std::ranges::all_of(parts, [](absl::string_view part) { return IsPlainName(part); })) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      Quote(name), " cannot name an index; write it as in \"nightly/cu128\": up to ", kLongest,
      " bytes in up to ", kMostParts,
      " parts of letters, digits, \".\", \"_\" or \"-\", each starting with neither \".\" nor "
      "\"-\""));
}

}  // namespace buildml::pipeline
