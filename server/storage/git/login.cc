#include "server/storage/git/login.h"

#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "server/storage/git/remote.h"

namespace buildml::server {
namespace {

// The user name to send with a token. GitHub asks for this one, and GitLab takes any.
constexpr char kDefaultGitUser[] = "x-access-token";

// A shell runs this command, so the paths come in variables, where they need no escaping.
constexpr char kSshCommand[] =
    R"(ssh -o "IdentityFile=\"$BUILDML_SSH_KEY\"" -o IdentitiesOnly=yes -o IdentityAgent=none )"
    R"(-o BatchMode=yes -o StrictHostKeyChecking=accept-new )"
    R"(-o "UserKnownHostsFile=\"$BUILDML_KNOWN_HOSTS\"")";

std::string BasicValue(const GitLogin& login) {
  return absl::Base64Escape(
      absl::StrCat(login.user.empty() ? kDefaultGitUser : login.user, ":", login.token));
}

void UseToken(const GitLogin& login, const std::string& url, Command& git) {
  std::vector<std::pair<std::string, std::string>> settings = {
      {absl::StrCat("http.", url, ".extraHeader"), "Authorization: " + AuthorizationOf(login)},
      // Redirects are off, since git would send the token to wherever one leads.
      {absl::StrCat("http.", url, ".followRedirects"), "false"},
      {"credential.helper", ""}};
  // Turns off any proxy for plain HTTP. A token goes that way only to this machine, and must not
  // leave it.
  if (UrlScheme(url) == "http") settings.emplace_back(absl::StrCat("http.", url, ".proxy"), "");
  git.env["GIT_CONFIG_COUNT"] = absl::StrCat(settings.size());
  for (size_t i = 0; i < settings.size(); ++i) {
    git.env[absl::StrCat("GIT_CONFIG_KEY_", i)] = settings[i].first;
    git.env[absl::StrCat("GIT_CONFIG_VALUE_", i)] = settings[i].second;
  }
}

}  // namespace

absl::Status UseLogin(const GitLogin& login, const std::string& url, const Path& scratch,
                      const Path& known_hosts, Command& git) {
  git.env["GIT_ALLOW_PROTOCOL"] = "https:http:ssh:git:file";
  const std::string scheme = UrlScheme(url);
  if (!login.token.empty() && scheme.starts_with("http")) UseToken(login, url, git);
  if (login.ssh_key.empty() || scheme != "ssh") return absl::OkStatus();
  // OpenSSH refuses a key that does not end its last line.
  const std::string key = absl::StrCat(absl::StripAsciiWhitespace(login.ssh_key), "\n");
  RETURN_IF_ERROR(WriteFile(scratch / "key", key, 0600));
  git.env["BUILDML_SSH_KEY"] = (scratch / "key").string();
  git.env["BUILDML_KNOWN_HOSTS"] = known_hosts.string();
  git.env["GIT_SSH_COMMAND"] = kSshCommand;
  git.env["GIT_SSH_VARIANT"] = "ssh";
  return absl::OkStatus();
}

void UseNoLogin(const Path& scratch, Command& git) {
  git.env["GIT_ALLOW_PROTOCOL"] = "https:http:git";
  git.env["GIT_CONFIG_NOSYSTEM"] = "1";
  git.env["GIT_CONFIG_GLOBAL"] = "/dev/null";
  git.env["GIT_CONFIG_COUNT"] = "0";
  git.env["GIT_CONFIG_PARAMETERS"] = "";
  git.env["GIT_ASKPASS"] = "";
  git.env["HOME"] = scratch.string();  // For .netrc.
}

std::string AuthorizationOf(const GitLogin& login) {
  return login.token.empty() ? "" : "Basic " + BasicValue(login);
}

std::string WithoutToken(const GitLogin& login, absl::string_view text) {
  if (login.token.empty()) return std::string(text);
  return absl::StrReplaceAll(text, {{login.token, "***"}, {BasicValue(login), "***"}});
}

}  // namespace buildml::server
