// The requests, replies and routes of the HTTP port's handlers.

#ifndef COMMON_HTTP_SERVER_ROUTE_H_
#define COMMON_HTTP_SERVER_ROUTE_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/base/units.h"

namespace buildml::server {

struct HttpRequest {
  // The lookups below return an empty string for what is absent. A header's `name` is in lower
  // case.
  std::string Header(const std::string& name) const;
  std::string Query(const std::string& name) const;

  // A HEAD request goes to the GET route, and its reply is sent without the body.
  std::string method;
  // The path, percent-decoded and without the query. A "+" stays a "+".
  std::string path;
  // The part of the path that follows the route's own.
  std::string rest;
  std::map<std::string, std::string> query;
  // The values of a repeated header are joined with ", ".
  std::map<std::string, std::string> headers;
  std::string body;
  // Where it came from, such as "ipv4:127.0.0.1:50312".
  std::string peer;
  // Whether the server is stopping. It waits for the handlers and sends no more replies, so one
  // that takes long should ask, and give up.
  std::function<bool()> is_stopping = [] { return false; };
};

// Gives `size` bytes of a body from `offset`, or fewer but at least one. It may block. An error
// breaks the connection off, so that the caller cannot take a part for the whole.
using BodyReader = std::function<absl::StatusOr<std::string>(int64_t offset, size_t size)>;

struct HttpReply {
  unsigned status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
  // Extra headers. A value with a control character turns the reply into a 500.
  std::vector<std::pair<std::string, std::string>> headers;
  // When set, the body is `length` bytes from here, asked for in order, in place of `body`.
  BodyReader reader;
  int64_t length = 0;
  // When set, the status line has it in place of the usual phrase, for clients that show nothing
  // else. It is cut short, and what is not printable ASCII is replaced.
  std::string reason;
};

// Takes a request's body a piece at a time. If the body breaks off, it is dropped without `finish`.
struct BodyReceiver {
  // A reply from here refuses the rest of the body.
  std::function<std::optional<HttpReply>(absl::string_view piece)> take;
  std::function<HttpReply()> finish;
};

// The handler for one method and path. Its functions run on a pool of threads, and may block.
struct HttpRoute {
  std::string method = "GET";
  std::string path;
  // Whether the route also takes every path that starts with `path`, unless a route with a longer
  // one does.
  bool is_prefix = false;
  std::function<HttpReply(const HttpRequest&)> handle;
  // A larger body is refused with 413, in words that name `limit_name`.
  Bytes max_body;
  std::string limit_name;
  // When set, sees the request before its body is read, and may refuse it.
  std::function<std::optional<HttpReply>(const HttpRequest&)> screen;
  // When set, takes the place of `screen` and `handle`, for bodies that are too large for memory.
  // It sees the request before its body is read, and either refuses it or says where the body goes.
  std::function<std::variant<HttpReply, BodyReceiver>(const HttpRequest&)> receive;
  // Whether its replies are sent without asking HttpOptions::hold.
  bool is_never_held = false;
};

using HttpRoutes = std::vector<HttpRoute>;

// The HTTP reply for `error`. For kUnauthenticated it asks for Basic credentials.
HttpReply ErrorReply(const absl::Status& error);

// The reply that serves a file of `size` bytes from `read`: all of it, the part that Range and
// If-Range ask for, or 304 if If-None-Match has `etag`. `etag` comes without quotes.
HttpReply FileReply(const HttpRequest& request, int64_t size, const std::string& etag,
                    BodyReader read);

// The fields of a query or of an application/x-www-form-urlencoded body; the first 64 at most.
std::optional<std::map<std::string, std::string>> ParseForm(absl::string_view text);
// Escapes text for an HTML element or a quoted attribute.
std::string EscapeHtml(absl::string_view text);

}  // namespace buildml::server

#endif  // COMMON_HTTP_SERVER_ROUTE_H_
