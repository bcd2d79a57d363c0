#include "common/git/lfs_pointer.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/digest.h"

namespace buildml::git {

std::optional<LfsPointer> ParseLfsPointer(absl::string_view text) {
  if (std::ssize(text) > kLongestLfsPointer) return std::nullopt;
  LfsPointer pointer;
  std::vector<absl::string_view> lines;
  for (absl::string_view line : absl::StrSplit(absl::StripAsciiWhitespace(text), '\n')) {
    absl::ConsumeSuffix(&line, "\r");
    if (absl::StartsWith(line, "ext-")) {
      pointer.has_extensions = true;
    } else if (!line.empty()) {
      lines.push_back(line);
    }
  }
  if (lines.size() != 3) return std::nullopt;
  const bool known = lines[0] == "version https://git-lfs.github.com/spec/v1" ||
                     lines[0] == "version https://hawser.github.com/spec/v1" ||
                     lines[0] == "version http://git-media.io/v/2";
  if (!known || !absl::ConsumePrefix(&lines[1], "oid sha256:") || !IsSha256(lines[1]) ||
      !absl::ConsumePrefix(&lines[2], "size ") || !absl::SimpleAtoi(lines[2], &pointer.size) ||
      pointer.size < 0) {
    return std::nullopt;
  }
  pointer.oid = std::string(lines[1]);
  return pointer;
}

Path LfsObjectPath(const Path& git_dir, const std::string& oid) {
  return git_dir / "lfs/objects" / oid.substr(0, 2) / oid.substr(2, 2) / oid;
}

}  // namespace buildml::git
