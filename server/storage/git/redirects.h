// HTTP requests for source, whose every hop is checked.

#ifndef SERVER_STORAGE_GIT_REDIRECTS_H_
#define SERVER_STORAGE_GIT_REDIRECTS_H_

#include <string>

#include "common/http/client.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// As http::Fetch, for a request on behalf of `remote`. If that is a fork's, an address that a fork
// may not reach is kPermissionDenied, and is not called. No header follows a redirect to another
// origin, since any of them may hold a token.
absl::StatusOr<http::Reply> FetchFor(const Mirrors::Remote& remote, http::Request request);

// The URL that the remote's redirects end at, or its own URL if there are none.
absl::StatusOr<std::string> RedirectedUrl(const Mirrors::Remote& remote);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_REDIRECTS_H_
