// Who asks for a page, and which runs they may see.

#ifndef SERVER_API_WEB_WEB_USER_H_
#define SERVER_API_WEB_WEB_USER_H_

#include <string>
#include <vector>

#include "common/http_server/route.h"
#include "server/access/auth/access.h"
#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server::web {

// A user without a good token still sees what is public, since a browser goes on sending a token
// that has expired.
class WebUser {
 public:
  WebUser(const Access& access, const HttpRequest& request);

  // OK if the user has a token that reads; otherwise kUnauthenticated or kPermissionDenied.
  const absl::Status& standing() const { return standing_; }
  // An empty Caller, unless `standing` is OK.
  const Caller& caller() const { return caller_; }

  // A run that may not be seen gives the same error as one that does not exist.
  absl::StatusOr<v1::Run> FindRun(Database& database, RunId id) const;
  // Newest first, starting below `before`. An empty `repository` is every one.
  absl::StatusOr<std::vector<v1::Run>> FindRuns(Database& database, const std::string& repository,
                                                RunId before, int64_t most) const;

 private:
  absl::Status standing_;
  Caller caller_;
};

}  // namespace buildml::server::web

#endif  // SERVER_API_WEB_WEB_USER_H_
