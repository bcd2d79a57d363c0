// RunService's streams. Each blocks until its stream ends, and has that call's errors.

#ifndef SERVER_CONTROL_RUN_STREAMS_H_
#define SERVER_CONTROL_RUN_STREAMS_H_

#include <functional>

#include "server/control/core.h"

namespace buildml::server {

template <typename Message>
struct Outlet {
  // False once the caller has gone.
  std::function<bool(const Message&)> send;
  std::function<bool()> is_gone;
};

absl::Status WatchRun(Core& core, const v1::WatchRunRequest& request,
                      const Outlet<v1::WatchRunResponse>& outlet);
absl::Status ReadLog(Core& core, const v1::ReadLogRequest& request,
                     const Outlet<v1::ReadLogResponse>& outlet);

}  // namespace buildml::server

#endif  // SERVER_CONTROL_RUN_STREAMS_H_
