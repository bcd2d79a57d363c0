#include "server/storage/git/fork_hosts.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "server/storage/git/remote.h"

namespace buildml::server {
namespace {

std::string WithoutWebPort(absl::string_view host) {
  if (!absl::ConsumeSuffix(&host, ":443")) absl::ConsumeSuffix(&host, ":80");
  return absl::AsciiStrToLower(host);
}

// The host at which a fork's run reaches the forge of `url`. An SSH URL's port is dropped, since
// such a run uses HTTPS.
std::string ForgeHost(const std::string& url) {
  const std::string host = UrlHost(url);
  if (UrlScheme(url) != "ssh" || host.ends_with(']')) return WithoutWebPort(host);
  return host.substr(0, host.rfind(':'));
}

}  // namespace

absl::Status CheckForkMayReach(const v1::Repo& repo, absl::string_view host_and_port) {
  const std::string wanted = WithoutWebPort(host_and_port);
  const auto is_wanted = [&wanted](const std::string& host) {
    return WithoutWebPort(host) == wanted;
  };
  if (!wanted.empty() &&
      (wanted == ForgeHost(repo.url()) || std::ranges::any_of(repo.fork_hosts(), is_wanted))) {
    return absl::OkStatus();
  }
  const std::string shown = Printable(host_and_port);
  return absl::PermissionDeniedError(absl::StrCat(
      "a fork's run may not reach ", shown, "; an admin can allow it with \"buildctl-ml repo set ",
      repo.name(), " --fork-host ", shown, "\""));
}

absl::Status CheckForkMayFetch(const v1::Repo& repo, const std::string& url) {
  const std::string scheme = UrlScheme(url);
  // The user name must be plain, or git or curl could take another part of the URL for the host.
  if ((scheme != "https" && scheme != "http" && scheme != "git") ||
      !IsMadeOf(UrlUser(url), "._-")) {
    return absl::PermissionDeniedError(
        "a fork's run may reach only an https, http or git URL with a plain host");
  }
  return CheckForkMayReach(repo, UrlHost(url));
}

}  // namespace buildml::server
