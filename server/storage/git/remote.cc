#include "server/storage/git/remote.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/http/pause.h"
#include "server/storage/git/queue_branch.h"

namespace buildml::server {
namespace {

struct UrlParts {
  absl::string_view scheme;
  absl::string_view user;
  absl::string_view host;
  absl::string_view path;
};

// Reads "scheme://user@host/path", "user@host:path" and "/path". Anything else has no scheme.
UrlParts Split(absl::string_view url) {
  if (absl::StartsWith(url, "/")) return {.scheme = "file", .path = url};
  UrlParts parts;
  size_t host_end = url.find(':');
  if (host_end == absl::string_view::npos || url.find('/') < host_end) return parts;
  if (url.substr(host_end, 3) == "://") {
    parts.scheme = url.substr(0, host_end);
    url.remove_prefix(host_end + 3);
    host_end = std::min(url.find('/'), url.size());
    parts.path = url.substr(host_end);
  } else if (url.substr(host_end, 2) != "::") {
    parts.scheme = "ssh";
    parts.path = url.substr(host_end + 1);
  }
  parts.host = url.substr(0, host_end);
  if (const size_t at = parts.host.rfind('@'); at != absl::string_view::npos) {
    parts.user = parts.host.substr(0, at);
    parts.host.remove_prefix(at + 1);
  }
  return parts;
}

absl::Status CredentialsInUrl() {
  return absl::InvalidArgumentError(
      "the URL holds a password or token, which would be stored and shown; register it without, "
      "and use --git-token-file or --ssh-key-file");
}

}  // namespace

absl::Status GivenUp(const absl::Status& error, int tries) {
  return absl::FailedPreconditionError(
      absl::StrCat(error.message(), " (tried ", Count(tries, "time"), ")"));
}

absl::Status WithRetries(const RetryPolicy& policy, const std::function<absl::Status()>& attempt,
                         const std::function<bool()>& cancelled) {
  absl::Duration delay = policy.delay;
  for (int tries = 1;; ++tries, delay *= 2) {
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status)) return status;
    if (tries >= policy.tries) return GivenUp(status, tries);
    const absl::Duration asked = http::AskedPause(status).value_or(absl::Now()) - absl::Now();
    const absl::Duration pause = std::max(delay, std::min(asked, kLongestAskedPause));
    for (const absl::Time end = SteadyNow() + pause; SteadyNow() < end;) {
      if (cancelled && cancelled()) return absl::CancelledError("cancelled");
      absl::SleepFor(std::min(end - SteadyNow(), absl::Milliseconds(100)));
    }
  }
}

absl::Status CheckUrl(const std::string& url) {
  const UrlParts parts = Split(url);
  if (absl::StrContains(parts.user, ':')) return CredentialsInUrl();
  const bool known = parts.scheme == "https" || parts.scheme == "http" || parts.scheme == "ssh" ||
                     parts.scheme == "git" || parts.scheme == "file";
  if (known && url[0] != '-' && Printable(url) == url) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "\"", Printable(url), "\" is not an https, http, ssh or git URL, or an absolute path"));
}

absl::Status CheckUrlToRegister(const std::string& url) {
  const UrlParts parts = Split(url);
  if (parts.user.empty() || !absl::StartsWith(parts.scheme, "http")) return CheckUrl(url);
  return CredentialsInUrl();
}

bool IsLocalUrl(const std::string& url) { return Split(url).scheme == "file"; }

std::string UrlScheme(const std::string& url) { return std::string(Split(url).scheme); }

std::string UrlUser(const std::string& url) { return std::string(Split(url).user); }

std::string UrlHost(const std::string& url) { return absl::AsciiStrToLower(Split(url).host); }

std::string UrlPath(const std::string& url) {
  absl::string_view path = absl::StripPrefix(Split(url).path, "/");
  for (const absl::string_view suffix : {"/", ".git", "/"}) absl::ConsumeSuffix(&path, suffix);
  return std::string(path);
}

SshAddress SshAddressOf(const std::string& url) {
  const UrlParts parts = Split(url);
  absl::string_view host = parts.host;
  SshAddress address = {.path = std::string(parts.path)};
  if (const size_t colon = host.rfind(':');
      colon != absl::string_view::npos && host.back() != ']') {
    address.port = std::string(host.substr(colon + 1));
    host = host.substr(0, colon);
  }
  address.login = absl::StrCat(parts.user, parts.user.empty() ? "" : "@",
                               absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  return address;
}

bool SameHost(const std::string& a, const std::string& b) {
  return !IsLocalUrl(a) && !IsLocalUrl(b) && UrlHost(a) == UrlHost(b);
}

std::string SpellLike(const std::string& model, const std::string& url) {
  const absl::string_view model_path = absl::StripPrefix(Split(model).path, "/");
  return absl::StrCat(absl::StripSuffix(model, model_path), Split(model).path.empty() ? "/" : "",
                      absl::StripPrefix(Split(url).path, "/"));
}

std::string CanonicalUrl(const std::string& url) {
  return Split(url).scheme.empty() ? url : absl::StrCat(UrlHost(url), "/", UrlPath(url));
}

std::string ResolveUrl(const std::string& parent, const std::string& url) {
  absl::string_view rest = url;
  if (!absl::StartsWith(rest, "./") && !absl::StartsWith(rest, "../")) return url;
  std::string base = absl::StrCat(absl::StripSuffix(parent, "/"), "/");
  while (true) {
    if (absl::ConsumePrefix(&rest, "./")) continue;
    if (!absl::ConsumePrefix(&rest, "../")) return absl::StrCat(base, rest);
    if (base.size() > 1) base.resize(base.find_last_of("/:", base.size() - 2) + 1);
  }
}

absl::Status CheckRefName(const std::string& ref) {
  if (!ref.empty() && ref[0] != '-' && ref[0] != '+' && Printable(ref) == ref &&
      ref.find_first_of(" ~^:?*[\\") == std::string::npos && !absl::StrContains(ref, "..") &&
      !absl::StrContains(ref, "@{")) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("\"", Printable(ref), "\" is not a branch, a tag or a commit id"));
}

bool MatchesNamePattern(const std::string& pattern, const std::string& text) {
  const int flags = absl::StrContains(pattern, "**") ? 0 : FNM_PATHNAME;
  return fnmatch(pattern.c_str(), text.c_str(), flags) == 0;
}

bool IsProtected(const v1::Repo& repo, const std::string& ref) {
  if (IsQueueBranch(ref)) return false;
  const auto matches = [&ref](const std::string& pattern) {
    return MatchesNamePattern(pattern.starts_with("refs/") ? pattern : "refs/heads/" + pattern,
                              ref);
  };
  return std::any_of(repo.protected_refs().begin(), repo.protected_refs().end(), matches);
}

}  // namespace buildml::server
