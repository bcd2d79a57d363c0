#include "server/storage/git/redirects.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/http/pause.h"
#include "server/storage/git/fork_hosts.h"

namespace buildml::server {
namespace {

constexpr int kMostSourceRedirects = 5;
constexpr absl::string_view kRefsPath = "/info/refs?service=git-upload-pack";

}  // namespace

absl::StatusOr<http::Reply> FetchFor(const Mirrors::Remote& remote, http::Request request) {
  request.follow_redirects = false;
  request.cancelled = remote.cancelled;
  for (int redirects = 0; redirects <= kMostSourceRedirects; ++redirects) {
    if (remote.fork_of) RETURN_IF_ERROR(CheckForkMayFetch(*remote.fork_of, request.url));
    ASSIGN_OR_RETURN(http::Reply reply, http::Fetch(request));
    if (reply.status / 100 != 3) return reply;
    ASSIGN_OR_RETURN(const std::string next,
                     http::ResolveUrl(request.url, reply.Header("location")));
    if (!http::SameOrigin(request.url, next)) {
      request.authorization.clear();
      std::erase_if(request.headers, [](const std::string& header) {
        return !header.starts_with("Accept: ") && !header.starts_with("Content-Type: ");
      });
    }
    request.url = next;
  }
  return absl::FailedPreconditionError(
      absl::StrCat("the reply redirects more than ", kMostSourceRedirects, " times"));
}

absl::StatusOr<std::string> RedirectedUrl(const Mirrors::Remote& remote) {
  if (!UrlScheme(remote.url).starts_with("http")) return remote.url;
  const absl::StatusOr<http::Reply> reply =
      FetchFor(remote, {.url = absl::StrCat(absl::StripSuffix(remote.url, "/"), kRefsPath),
                        .headers = {"Git-Protocol: version=2"},
                        .sink = [](absl::string_view) { return absl::OkStatus(); }});
  if (absl::IsPermissionDenied(reply.status()) || absl::IsCancelled(reply.status())) {
    return reply.status();
  }
  if (reply.ok() && (reply->status == 429 || reply->status >= 500)) {
    absl::Status busy = http::WithAskedPause(
        absl::UnavailableError("its host answers with an error, and asks for a pause"), *reply);
    if (http::AskedPause(busy)) return busy;
  }
  // After any other failure the URL is left as it is, and git will hit and report the same error.
  if (!reply.ok() || !absl::EndsWith(reply->url, kRefsPath)) return remote.url;
  return std::string(absl::StripSuffix(reply->url, kRefsPath));
}

}  // namespace buildml::server
