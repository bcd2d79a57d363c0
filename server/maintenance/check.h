// AdminService.Check.

#ifndef SERVER_MAINTENANCE_CHECK_H_
#define SERVER_MAINTENANCE_CHECK_H_

#include <functional>

#include "buildml/v1/admin.pb.h"
#include "server/main/server.h"

namespace buildml::server {

// It blocks, and has that call's errors.
absl::StatusOr<v1::CheckResponse> CheckData(Core& core, const v1::CheckRequest& request,
                                            const std::function<bool()>& cancelled);

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_CHECK_H_
