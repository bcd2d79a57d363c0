#include "server/plan/bake/entries.h"

#include <algorithm>

#include "absl/strings/match.h"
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

absl::StatusOr<std::string> WorkspacePath(absl::string_view path, const std::string& folder) {
  const bool from_top = absl::ConsumePrefix(&path, "cwd://");
  std::string clean = (Path(from_top ? "." : folder) / std::string(path)).lexically_normal();
  if (clean.size() > 1 && clean.ends_with('/')) clean.pop_back();
  // Checks the cleaned path too, since cleaning can reveal a remote address or a standard stream:
  // "./-" becomes "-".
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
