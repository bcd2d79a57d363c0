#include "common/base/mount_path.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/odd_characters.h"
#include "common/base/paths.h"
#include "common/base/text.h"

namespace buildml {

absl::StatusOr<std::string> CleanMountPath(absl::string_view text) {
  const auto refuse = [text](absl::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(text), " ", why));
  };
  if (!absl::StartsWith(text, "/")) return refuse("is not an absolute path");
  if (text.find_first_of(":,\"") != absl::string_view::npos || Printable(text) != text) {
    return refuse("cannot be mounted: it holds \":\", \",\", a quote or a control character");
  }
  const absl::StatusOr<std::string> clean =
      CleanRelativePath(text.substr(std::min(text.find_first_not_of('/'), text.size())));
  if (!clean.ok()) return refuse("uses \"..\"");
  if (clean->empty()) return refuse("is the top folder; name a folder under it");
  // An engine may trim a blank from the end, and so mount another path than the one checked.
  constexpr size_t kLongestBlank = 3;
  const std::optional<OddCharacter> odd =
      FindOddCharacter(*clean, clean->size() - std::min(clean->size(), kLongestBlank));
  if (clean->back() == ' ' || (odd && odd->looks_like == ' ')) return refuse("ends in a space");
  return "/" + *clean;
}

bool TakeWritableSuffix(absl::string_view& text) {
  return !absl::ConsumeSuffix(&text, ":ro") && absl::ConsumeSuffix(&text, ":rw");
}

}  // namespace buildml
