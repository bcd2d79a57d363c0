// Logging for work that is repeated, without a line for every failure.

#ifndef SERVER_MAINTENANCE_FAILURE_LOGGER_H_
#define SERVER_MAINTENANCE_FAILURE_LOGGER_H_

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "common/base/log.h"

namespace buildml::server {

// Logs when a task that is repeated starts to fail, and when it works again.
class FailureLogger {
 public:
  explicit FailureLogger(std::string task) : task_(std::move(task)) {}

  void Note(const absl::Status& status) {
    if (absl::IsCancelled(status) || std::exchange(failing_, !status.ok()) == !status.ok()) return;
    if (status.ok()) return LogInfo("can ", task_, " again");
    LogWarning("cannot ", task_, ": ", status.message());
  }

 private:
  const std::string task_;
  bool failing_ = false;
};

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_FAILURE_LOGGER_H_
