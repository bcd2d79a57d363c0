#include "server/access/limits/http_limits.h"

#include "absl/strings/str_cat.h"

namespace buildml::server {
namespace {

// Browsers and pip ask without a token first, and send it only after a 401, so such a request is no
// failure. A webhook's proof is in headers of its own.
bool IsFailedSignIn(const HttpRequest& request, const HttpReply& reply) {
  return reply.status == 401 &&
         (request.method == "POST" || !request.Header("authorization").empty());
}

}  // namespace

HttpOptions WithRateLimits(HttpOptions options, RateLimits& limits) {
  options.admit = [&limits](const std::string& network) {
    return limits.CountConnection("http", network);
  };
  options.on_crowded = [&limits](const std::string& network) {
    limits.Record(Limit::kWaitingHttpConnections, network);
  };
  options.review = [&limits](const std::string& network, const HttpRequest& request,
                             HttpReply& reply) {
    if (!IsFailedSignIn(request, reply)) return;
    if (const auto refusal = limits.CountFailedSignIn(network)) {
      reply = {
          .status = 429,
          .body = absl::StrCat("the token or signature is not valid; ", refusal->message, "\n"),
          .headers = {{"Retry-After", absl::StrCat(SecondsToWait(refusal->wait))}}};
    }
  };
  return options;
}

}  // namespace buildml::server
