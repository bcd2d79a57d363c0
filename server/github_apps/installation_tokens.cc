#include "server/github_apps/installation_tokens.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/json_members.h"
#include "common/base/log.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/http/jwt.h"
#include "common/http/pause.h"
#include "common/http/posting.h"

namespace buildml::server {
namespace {

// GitHub refuses a JWT that was issued in its future, or that lasts over ten minutes more.
constexpr absl::Duration kJwtBackdating = absl::Minutes(1);
constexpr absl::Duration kJwtLife = absl::Minutes(5);
constexpr absl::Duration kNotableClockOffset = absl::Seconds(30);
// A token lasts an hour, and is renewed when this much of it is left.
constexpr absl::Duration kRenewalMargin = absl::Minutes(10);
// How long a token goes on being used after GitHub was down for its renewal.
constexpr absl::Duration kRenewalRetry = absl::Minutes(1);

struct AppPermission {
  const char* name;
  const char* level;
  // The permission as the App's settings page shows it.
  const char* label;
};

AppPermission PermissionFor(ForgePurpose purpose) {
  if (purpose == ForgePurpose::kFetches) return {"contents", "read", "Contents: read"};
  if (purpose == ForgePurpose::kReleases) return {"contents", "write", "Contents: read and write"};
  return {"statuses", "write", "Commit statuses: read and write"};
}

// The reply's body, or an empty object if it is not a JSON object.
nlohmann::json ObjectIn(const http::Reply& reply) {
  nlohmann::json body = nlohmann::json::parse(reply.body, nullptr, /*allow_exceptions=*/false);
  if (!body.is_object()) body = nlohmann::json::object();
  return body;
}

// The time of the reply by GitHub's clock.
std::optional<absl::Time> DateOf(const http::Reply& reply) {
  return http::ParseDate(reply.Header("date"));
}

// The error for a reply, other than a success, to a call that the App signed.
absl::Status AppRefusal(const GitHubApp& app, const std::string& project,
                        const http::Reply& reply) {
  const int code = reply.status;
  const std::string words = TextMember(ObjectIn(reply), "message");
  const std::string detail =
      absl::StrCat(" (", code, words.empty() ? "" : ": ", Shorten(words), ")");
  const bool is_throttled = code == 403 && (http::AskedPause(reply, absl::Now()) ||
                                            absl::StrContains(words, "rate limit"));
  if (code == 408 || code == 429 || code >= 500 || is_throttled) {
    return http::WithAskedPause(absl::UnavailableError("GitHub is down or busy" + detail), reply);
  }
  if (code == 401 && (absl::StrContains(words, "'iat'") || absl::StrContains(words, "'exp'"))) {
    return absl::FailedPreconditionError(
        absl::StrCat("the server's clock differs from GitHub's", detail, "; set it with NTP"));
  }
  if (code == 401 || absl::StrContains(words, "Integration not found")) {
    return absl::FailedPreconditionError(absl::StrCat(
        "GitHub does not accept its key", detail,
        "; check that private_key_file holds a current key of the App whose id is ", app.id));
  }
  if (code / 100 == 3) {
    return absl::NotFoundError(
        absl::StrCat(project, " has been renamed or moved", detail, "; use its present name"));
  }
  if (code == 404) {
    return absl::NotFoundError(absl::StrCat("it is not installed on ", project,
                                            ", or there is no such repository at ", app.api_url,
                                            "; install it there from the App's page"));
  }
  return absl::FailedPreconditionError(
      absl::StrCat("GitHub gives it no token for ", project, detail));
}

struct AppInstallation {
  int64_t id = 0;
  bool writes_workflows = false;
};

// The installation that `reply` describes, if that can give a token with `permission`.
absl::StatusOr<AppInstallation> UsableInstallation(const http::Reply& reply,
                                                   const std::string& project,
                                                   const AppPermission& permission) {
  nlohmann::json installation = ObjectIn(reply);
  if (!installation["id"].is_number_integer()) {
    return absl::FailedPreconditionError("the reply is not that of GitHub's API; check api_url");
  }
  if (!installation["suspended_at"].is_null()) {
    return absl::FailedPreconditionError(
        absl::StrCat("its installation on ", project, " is suspended"));
  }
  const std::string held = TextMember(installation["permissions"], permission.name);
  if (held != permission.level && held != "write") {
    return absl::FailedPreconditionError(absl::StrCat(
        "it lacks the permission \"", permission.label, "\" on ", project,
        "; add that in the App's settings, and have the repository's owner accept the change"));
  }
  return AppInstallation{
      .id = installation["id"].get<int64_t>(),
      .writes_workflows = TextMember(installation["permissions"], "workflows") == "write"};
}

}  // namespace

absl::StatusOr<std::string> InstallationTokens::Get(const GitHubApp& app,
                                                    const std::string& project,
                                                    ForgePurpose purpose,
                                                    const std::function<bool()>& cancelled) {
  const std::string key =
      absl::StrCat(app.name, " ", absl::AsciiStrToLower(project), " ", static_cast<int>(purpose));
  std::optional<Token> token;
  const auto is_stopped = [&cancelled] { return cancelled && cancelled(); };
  const absl::Status status = creating_.With(key, is_stopped, [&]() -> absl::Status {
    token = Find(key);
    if (token && now_() < token->renew_time) return absl::OkStatus();
    absl::StatusOr<Token> created = Create(app, project, purpose, cancelled);
    if (created.ok()) {
      token = *std::move(created);
    } else if (token && absl::IsUnavailable(created.status()) &&
               now_() + 2 * kRenewalRetry < token->expire_time) {
      token->renew_time = now_() + kRenewalRetry;
    } else {
      return created.status();
    }
    Store(key, *token);
    return absl::OkStatus();
  });
  RETURN_IF_ERROR(Annotate(status, "the GitHub App " + Quote(app.name)));
  return token->value;
}

void InstallationTokens::Discard(const std::string& token) {
  const absl::MutexLock lock(&mutex_);
  std::erase_if(tokens_, [&token](const auto& entry) { return entry.second.value == token; });
}

std::optional<InstallationTokens::Token> InstallationTokens::Find(const std::string& key) {
  const absl::MutexLock lock(&mutex_);
  const auto found = tokens_.find(key);
  if (found == tokens_.end()) return std::nullopt;
  return found->second;
}

void InstallationTokens::Store(const std::string& key, const Token& token) {
  const absl::Time now = now_();
  const absl::MutexLock lock(&mutex_);
  std::erase_if(tokens_, [now](const auto& entry) { return entry.second.expire_time < now; });
  tokens_[key] = token;
}

// The installation is looked up for each new token, since installing an App again changes its id,
// and since the look-up shows which permission is missing.
absl::StatusOr<InstallationTokens::Token> InstallationTokens::Create(
    const GitHubApp& app, const std::string& project, ForgePurpose purpose,
    const std::function<bool()>& cancelled) {
  if (!IsGitHubProject(project)) {
    return absl::NotFoundError(absl::StrCat(Quote(project), " is not OWNER/NAME"));
  }
  const AppPermission permission = PermissionFor(purpose);
  ASSIGN_OR_RETURN(
      const http::Reply found,
      CallAsApp(app, {.url = absl::StrCat(app.api_url, "/repos/", project, "/installation"),
                      .cancelled = cancelled}));
  if (found.status != 200) return AppRefusal(app, project, found);
  ASSIGN_OR_RETURN(const AppInstallation installation,
                   UsableInstallation(found, project, permission));

  nlohmann::json wanted;
  wanted["repositories"].push_back(project.substr(project.find('/') + 1));
  wanted["permissions"][permission.name] = permission.level;
  // GitHub wants this to release a commit whose .github/workflows is not the default branch's.
  if (purpose == ForgePurpose::kReleases && installation.writes_workflows) {
    wanted["permissions"]["workflows"] = "write";
  }
  http::Request request = http::JsonPost(
      absl::StrCat(app.api_url, "/app/installations/", installation.id, "/access_tokens"),
      wanted.dump());
  request.cancelled = cancelled;
  ASSIGN_OR_RETURN(const http::Reply made, CallAsApp(app, request));
  if (made.status != 201) return AppRefusal(app, project, made);

  const nlohmann::json answer = ObjectIn(made);
  std::string value = TextMember(answer, "token");
  absl::Time expiry;
  if (value.empty() || Printable(value) != value ||
      !absl::ParseTime(absl::RFC3339_full, TextMember(answer, "expires_at"), &expiry, nullptr)) {
    return absl::FailedPreconditionError("GitHub's reply holds no token with an expiry");
  }
  // The token's life is measured on GitHub's clock, which this machine's may differ from.
  const absl::Time now = now_();
  const absl::Duration life = std::min(expiry - DateOf(made).value_or(now), absl::Hours(1));
  return Token{.value = std::move(value),
               .renew_time = now + life - std::min(kRenewalMargin, life / 2),
               .expire_time = now + life};
}

// Sends `request` as the App. If GitHub refuses it and shows that the clocks differ, this and later
// requests go by GitHub's clock.
absl::StatusOr<http::Reply> InstallationTokens::CallAsApp(const GitHubApp& app,
                                                          const http::Request& request) {
  absl::Duration assumed;
  {
    const absl::MutexLock lock(&mutex_);
    assumed = clock_offsets_[app.name];
  }
  ASSIGN_OR_RETURN(http::Reply reply, SendSigned(app, request, assumed));
  const std::optional<absl::Time> date = DateOf(reply);
  if (reply.status != 401 || !date) return reply;
  const absl::Duration offset = absl::Trunc(*date - now_(), absl::Seconds(1));
  if (absl::AbsDuration(offset - assumed) < kNotableClockOffset) return reply;
  if (absl::AbsDuration(offset) >= kNotableClockOffset) {
    LogWarning("the server's clock is ", absl::FormatDuration(absl::AbsDuration(offset)),
               offset > absl::ZeroDuration() ? " behind" : " ahead of", " that of ", app.api_url,
               "; set it with NTP");
  }
  {
    const absl::MutexLock lock(&mutex_);
    clock_offsets_[app.name] = offset;
  }
  return SendSigned(app, request, offset);
}

absl::StatusOr<http::Reply> InstallationTokens::SendSigned(const GitHubApp& app,
                                                           http::Request request,
                                                           absl::Duration clock_offset) {
  ASSIGN_OR_RETURN(const http::RsaKey key, http::RsaKey::FromPem(app.private_key.Value()));
  const absl::Time now = now_() + clock_offset;
  nlohmann::json claims = {{"iat", absl::ToUnixSeconds(now - kJwtBackdating)},
                           {"exp", absl::ToUnixSeconds(now + kJwtLife)},
                           {"iss", app.id}};
  // An App ID is a number, and a client ID a string.
  if (int64_t number = 0; absl::SimpleAtoi(app.id, &number)) claims["iss"] = number;
  ASSIGN_OR_RETURN(const std::string jwt, key.SignJwt(claims.dump()));
  request.authorization = "Bearer " + jwt;
  request.headers.emplace_back("Accept: application/vnd.github+json");
  request.headers.emplace_back("X-GitHub-Api-Version: 2022-11-28");
  request.follow_redirects = false;
  ASSIGN_OR_RETURN(http::Reply reply, fetch_(request));
  absl::StrReplaceAll({{jwt, "***"}}, &reply.body);
  return reply;
}

}  // namespace buildml::server
