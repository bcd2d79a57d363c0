// One blocking HTTP request.

#ifndef SERVER_REGISTRY_HTTP_CLIENT_H_
#define SERVER_REGISTRY_HTTP_CLIENT_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "common/base/units.h"

namespace buildml::server {

struct HttpRequest {
  enum class Method { kGet, kHead };

  Method method = Method::kGet;
  std::string url;
  // Each is "Name: value".
  std::vector<std::string> headers;
  // Sent to the scheme, host and port of `url`, and to no other that a redirect leads to.
  std::string bearer_token;
  // For everything, redirects included.
  absl::Duration timeout = absl::Seconds(20);
  Bytes max_body = MiB(1);
};

struct HttpReply {
  // Empty if it is absent. `name` is in lower case.
  std::string Header(const std::string& name) const;

  int status = 0;
  // By lower-case name. The values of a repeated header are joined with ", ".
  std::map<std::string, std::string> headers;
  std::string body;
};

// The reply, whatever its status. Follows a few redirects, never from HTTPS to HTTP, and uses the
// environment's proxy for all hosts but loopback ones. SSL_CERT_FILE may name the authorities to
// trust. Thread-safe.
//   kUnavailable: no whole reply came.
//   kFailedPrecondition: a bad URL or certificate, or a reply that is too large or not HTTP.
absl::StatusOr<HttpReply> Fetch(const HttpRequest& request);

// Whether HOST or HOST:PORT is "localhost" or a loopback address.
bool IsLoopbackHost(absl::string_view host);

// `text` as a value in a URL's query.
std::string UrlEscape(absl::string_view text);

}  // namespace buildml::server

#endif  // SERVER_REGISTRY_HTTP_CLIENT_H_
