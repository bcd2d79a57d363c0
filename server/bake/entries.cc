#include "server/bake/entries.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/file.h"
#include "common/base/text.h"

namespace buildml::server {
namespace {

bool IsRemote(absl::string_view path) {
  const size_t at = path.find('@');
  const bool like_scp = at < path.find('/') && path.find(':', at) != absl::string_view::npos;
  return like_scp || absl::StrContains(path, "://") || absl::StartsWith(path, "github.com/");
}

}  // namespace

std::vector<std::string> SplitFields(absl::string_view line) {
  std::vector<std::string> fields(1);
  bool quoted = false;
  while (!line.empty()) {
    if (quoted && absl::ConsumePrefix(&line, "\"\"")) {
      fields.back().push_back('"');
    } else if (absl::ConsumePrefix(&line, "\"")) {
      quoted = !quoted;
    } else if (!quoted && absl::ConsumePrefix(&line, ",")) {
      fields.emplace_back();
    } else {
      fields.back().push_back(line.front());
      line.remove_prefix(1);
    }
  }
  return fields;
}

Attributes ParseAttributes(absl::string_view line) {
  Attributes attributes;
  for (const std::string& field : SplitFields(line)) {
    const std::pair<std::string, std::string> pair = absl::StrSplit(field, absl::MaxSplits('=', 1));
    attributes[absl::AsciiStrToLower(absl::StripAsciiWhitespace(pair.first))] = pair.second;
  }
  return attributes;
}

std::string FormatAttributes(const Attributes& attributes) {
  std::vector<std::string> fields;
  for (const auto& [key, value] : attributes) {
    std::string field = absl::StrCat(key, "=", value);
    if (field.find_first_of(",\"\r\n") != std::string::npos) {
      field = absl::StrCat("\"", absl::StrReplaceAll(field, {{"\"", "\"\""}}), "\"");
    }
    fields.insert(key == "id" || key == "type" ? fields.begin() : fields.end(), std::move(field));
  }
  return absl::StrJoin(fields, ",");
}

absl::StatusOr<std::string> WorkspacePath(absl::string_view path, const std::string& folder) {
  const bool from_top = absl::ConsumePrefix(&path, "cwd://");
  std::string clean = (Path(from_top ? "." : folder) / std::string(path)).lexically_normal();
  if (clean.size() > 1 && clean.ends_with('/')) clean.pop_back();
  // Cleaning can uncover either: "./-" is "-".
  if (IsRemote(path) || IsRemote(clean)) {
    return Refusal(Quote(path), " is remote, and so outside the job's key; bring it into the ",
                   "workspace with \"checkouts\"");
  }
  if (clean == "-") return Refusal("\"-\" is a standard stream; name a path in the workspace");
  if (clean.starts_with('/') || (clean + "/").starts_with("../") ||
      absl::StrContains(clean, '\0')) {
    return Refusal(Quote(path), " is outside the workspace; use a relative path inside it, and ",
                   "\"checkouts\" for another repository");
  }
  return clean;
}

absl::StatusOr<std::string> SecretSource(const std::string& source, const pipeline::Job& job) {
  std::string clean = Path(source).lexically_normal();
  const auto is_it = [&clean](const pipeline::Secret& secret) { return secret.file == clean; };
  if (!clean.empty() && std::ranges::any_of(job.secrets, is_it)) return clean;
  if (absl::StatusOr<std::string> inside = WorkspacePath(source); inside.ok()) return inside;
  return Refusal("the secret file ", Quote(source), " is outside the workspace, and is not the ",
                 "\"file\" of one of the job's \"secrets\"");
}

}  // namespace buildml::server
