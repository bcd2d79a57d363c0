// One blocking HTTP request.

#ifndef COMMON_HTTP_CLIENT_H_
#define COMMON_HTTP_CLIENT_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "common/base/file.h"
#include "common/base/units.h"

namespace buildml::http {

// Gives the next piece of a stream, which is empty only at the end.
using ByteSource = std::function<absl::StatusOr<std::string>()>;
// Starts a stream from its beginning.
using SourceOpener = std::function<absl::StatusOr<ByteSource>()>;

// `size` bytes of the file open at `fd`, which is borrowed. kDataLoss if the file is shorter.
SourceOpener FileSlice(int fd, int64_t offset, Bytes size);

// Connections that stay open from one request to the next. One request may use it at a time.
struct KeptConnections {
  // libcurl's multi handle, which Fetch makes, and drops after a request that got no whole reply.
  std::shared_ptr<void> driver;
};

struct Request {
  enum class Method { kGet, kHead, kPost, kPut, kPatch, kDelete };

  Method method = Method::kGet;
  std::string url;
  // Extra headers, each as "Name: value".
  std::vector<std::string> headers;
  // The Authorization header's value. It goes to the scheme, host and port of `url`, and to no
  // other that a redirect leads to.
  std::string authorization;
  // Opens the body to upload, which is exactly `body_size` bytes. Called again after a redirect.
  SourceOpener open_body;
  Bytes body_size;
  // When set, takes the body of a reply with `sink_status` as it comes, however large.
  ByteSink sink;
  int sink_status = 200;
  Bytes max_body = MiB(1);
  // The time allowed for the request, and again for each redirect. It restarts whenever a piece is
  // sent from `open_body` or given to `sink`.
  absl::Duration timeout = absl::Seconds(20);
  // When set, polled several times a second; true ends the request with kCancelled.
  std::function<bool()> cancelled;
  // When false, a redirect is returned as the reply.
  bool follow_redirects = true;
  // When false, the environment's proxy is not used.
  bool use_proxy = true;
  // When set, a PEM file of the only authorities to trust.
  std::string authorities_file;
  // When set, the path of a Unix socket to connect to in place of the host of `url`.
  std::string unix_socket;
  // When null, the request has a connection of its own.
  KeptConnections* connections = nullptr;
};

struct Reply {
  // A header's value; empty if it is absent. `name` is in lower case.
  std::string Header(const std::string& name) const;

  int status = 0;
  // The words after the number in the status line. HTTP/2 has none.
  std::string reason;
  // The address that gave the reply, after any redirects.
  std::string url;
  // The headers, by lower-case name. The values of a repeated header are joined with ", ".
  std::map<std::string, std::string> headers;
  std::string body;
};

// The reply, whatever its status. Follows a few redirects, never from HTTPS to HTTP, and uses the
// environment's proxy for all hosts but loopback ones. SSL_CERT_FILE may name the authorities to
// trust. Thread-safe.
//   kUnavailable: no whole reply came.
//   kFailedPrecondition: a bad URL, header or certificate, or a reply that is too large or not
//   HTTP.
absl::StatusOr<Reply> Fetch(const Request& request);

// Where a Location header in the reply from `base` points. From HTTPS to HTTP is an error.
absl::StatusOr<std::string> ResolveUrl(const std::string& base, const std::string& location);

// Whether two addresses have one scheme, host and port.
bool SameOrigin(const std::string& a, const std::string& b);

// Whether what is sent to `url` is encrypted or stays on this machine.
bool IsPrivateUrl(const std::string& url);

// Whether HOST or HOST:PORT is "localhost" or a loopback address.
bool IsLoopbackHost(absl::string_view host);

}  // namespace buildml::http

#endif  // COMMON_HTTP_CLIENT_H_
