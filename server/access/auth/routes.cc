#include "server/access/auth/routes.h"

#include <utility>

#include "common/base/status.h"

namespace buildml::server {

std::optional<HttpReply> ScreenMonitoring(const Access& access, const HttpRequest& request) {
  const absl::StatusOr<Caller> caller = access.Authenticate(request.Header("authorization"));
  if (!caller.ok()) return ErrorReply(caller.status());
  if (caller->SeesEverything()) return std::nullopt;
  return ErrorReply(absl::PermissionDeniedError("this needs a token that reads every repository"));
}

BodyReader WhileTokenLasts(const Access& access, Caller caller, BodyReader read) {
  return [&access, caller = std::move(caller), read = std::move(read)](
             int64_t offset, size_t most) -> absl::StatusOr<std::string> {
    RETURN_IF_ERROR(access.CheckStillValid(caller));
    return read(offset, most);
  };
}

}  // namespace buildml::server
