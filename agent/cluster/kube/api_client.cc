#include "agent/cluster/kube/api_client.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/clock.h"
#include "common/base/json_members.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/http/pause.h"
#include "common/http/posting.h"

namespace buildml::agent::kube {
namespace {

constexpr Bytes kLargestReply = MiB(64);
constexpr absl::Duration kLongestAskedPause = absl::Minutes(5);

// How long the reply asks its caller to stay away.
absl::Duration PauseAskedBy(const http::Reply& reply) {
  if (reply.status != 429 && reply.status < 500) return absl::ZeroDuration();
  const absl::Time now = absl::Now();
  const absl::Duration least = absl::Seconds(reply.status == 429 ? 1 : 0);
  return std::clamp(http::AskedPause(reply, now).value_or(now) - now, least, kLongestAskedPause);
}

ApiReply FromHttp(http::Reply reply) {
  if (reply.status / 100 == 2) return {.code = reply.status, .body = std::move(reply.body)};
  ApiReply failure = ReadFailure(ParseObject(reply.body));
  failure.code = reply.status;
  if (failure.message.empty()) {
    failure.message = absl::StrCat("the API server answered ", reply.status, " ",
                                   Quote(absl::StripAsciiWhitespace(reply.body)));
  }
  return failure;
}

}  // namespace

absl::StatusOr<ApiAccess> ApiAccess::InCluster(const Path& folder) {
  const char* const host = std::getenv("KUBERNETES_SERVICE_HOST");
  const char* const port = std::getenv("KUBERNETES_SERVICE_PORT");
  if (host == nullptr || port == nullptr || *host == '\0' || *port == '\0') {
    return absl::InvalidArgumentError(
        "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set; a cluster's controller "
        "runs in a Pod, which the Helm chart makes");
  }
  ApiAccess access = {.url = absl::StrContains(host, ':')
                                 ? absl::StrCat("https://[", host, "]:", port)
                                 : absl::StrCat("https://", host, ":", port),
                      .token_file = folder / "token",
                      .authorities_file = folder / "ca.crt"};
  for (const Path& file : {access.token_file, access.authorities_file}) {
    if (const absl::Status read = ReadFile(file).status(); !read.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("the controller needs its service account's files: ", read.message()));
    }
  }
  return access;
}

std::string CollectionPath(const std::string& name_space, const std::string& kind) {
  return absl::StrCat("/api/v1/namespaces/", name_space, "/", kind);
}

nlohmann::json ParseObject(absl::string_view text) {
  return nlohmann::json::parse(text.begin(), text.end(), nullptr, /*allow_exceptions=*/false);
}

std::string Serialize(const nlohmann::json& object) {
  return object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string MetadataText(const nlohmann::json& object, const char* name) {
  return TextMember(MemberOf(object, "metadata"), name);
}

ApiReply ReadFailure(const nlohmann::json& status) {
  const int64_t code = IntegerMember(status, "code");
  return {.code = code >= 300 && code < 600 ? static_cast<int>(code) : 0,
          .reason = TextMember(status, "reason"),
          .message = Printable(TextMember(status, "message"))};
}

ApiReply ApiClient::Call(const ApiRequest& request, http::KeptConnections& connections,
                         const Interrupt& stop) {
  if (!WaitForTurn(request.urgent, stop)) return {.message = "the controller is stopping"};
  absl::StatusOr<http::Reply> reply = Send(request, connections, stop);
  {
    const absl::MutexLock lock(&mutex_);
    ++call_counts_[reply.ok() ? reply->status : 0];
    const absl::Duration pause = reply.ok() ? PauseAskedBy(*reply) : absl::ZeroDuration();
    if (pause > absl::ZeroDuration()) pacer_.Pause(SteadyNow() + pause);
  }
  if (reply.ok()) return FromHttp(*std::move(reply));
  return {.message = absl::StrCat("no answer from the API server at ", access_.url, ": ",
                                  reply.status().message())};
}

std::map<int, int64_t> ApiClient::CallCounts() const {
  const absl::MutexLock lock(&mutex_);
  return call_counts_;
}

bool ApiClient::WaitForTurn(bool urgent, const Interrupt& stop) {
  absl::Time turn;
  {
    const absl::MutexLock lock(&mutex_);
    turn = pacer_.Reserve(SteadyNow());
  }
  if (urgent) turn = absl::InfinitePast();
  while (!stop.raised()) {
    {
      // A pause may have begun during the wait.
      const absl::MutexLock lock(&mutex_);
      turn = std::max(turn, pacer_.paused_until());
    }
    const absl::Duration left = turn - SteadyNow();
    if (left <= absl::ZeroDuration()) return true;
    stop.Sleep(absl::Ceil(left, absl::Milliseconds(1)));
  }
  return false;
}

absl::StatusOr<http::Reply> ApiClient::Send(const ApiRequest& request,
                                            http::KeptConnections& connections,
                                            const Interrupt& stop) const {
  ASSIGN_OR_RETURN(const std::string token, ReadFile(access_.token_file, KiB(64)));
  http::Request sent = request.body.empty() ? http::Request() : http::JsonPost("", request.body);
  sent.method = request.method;
  sent.url = access_.url + request.path;
  sent.headers.emplace_back("Accept: application/json");
  sent.authorization = absl::StrCat("Bearer ", absl::StripAsciiWhitespace(token));
  sent.sink = request.sink;
  sent.max_body = kLargestReply;
  sent.timeout = request.timeout;
  sent.cancelled = stop.AsCancelled();
  sent.follow_redirects = false;
  sent.use_proxy = false;
  sent.authorities_file = access_.authorities_file.string();
  sent.connections = &connections;
  return http::Fetch(sent);
}

}  // namespace buildml::agent::kube
