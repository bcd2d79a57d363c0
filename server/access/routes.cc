#include "server/access/routes.h"

namespace buildml::server {

std::optional<HttpReply> ScreenMonitoring(const Access& access, const HttpRequest& request) {
  if (request.is_local) return std::nullopt;
  const absl::StatusOr<Caller> caller = access.Authenticate(request.Header("authorization"));
  if (!caller.ok()) return ErrorReply(caller.status());
  if (caller->SeesEverything()) return std::nullopt;
  return ErrorReply(absl::PermissionDeniedError("this needs a token that reads every repository"));
}

}  // namespace buildml::server
