// Sending a log to the server while it is written.

#ifndef AGENT_ATTEMPT_LOG_SHIPPER_H_
#define AGENT_ATTEMPT_LOG_SHIPPER_H_

#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "agent/setup/attempt_deps.h"
#include "agent/state/attempt_folder.h"
#include "common/base/condition_variable.h"

namespace buildml::agent {

// Sends a growing log file and its times to the server, going on from whatever size the server says
// it has. It starts its own thread once there is something to send, so that a slow server holds up
// nothing else. Raising `detach` makes it give up, and raising `stop` ends only a wait for room on
// the server.
class LogShipper {
 public:
  LogShipper(std::string attempt_id, const AttemptFolder& folder, Server& server,
             const Interrupt& stop, const Interrupt& detach);
  LogShipper(const LogShipper&) = delete;
  LogShipper& operator=(const LogShipper&) = delete;
  ~LogShipper();

  // Says that the file has grown. Thread-safe.
  void Wake();
  // Makes the shipper ask how much the server has, which after a restart may be less. Thread-safe.
  void Recheck();
  // Says that the file is complete, and waits until the server has it durably. Returns its size.
  int64_t Finish();

 private:
  void Run();
  // Sends the part of the file that the server lacks. If `complete` or `recheck` is set, calls the
  // server even when there is nothing to send.
  absl::Status CatchUp(bool complete, bool recheck);

  const std::string attempt_id_;
  const Path log_;
  const Path times_;
  Server& server_;
  const Interrupt& stop_;
  const Interrupt& detach_;
  int64_t sent_ = 0;

  absl::Mutex mutex_;
  ConditionVariable changed_;
  bool grown_ ABSL_GUARDED_BY(mutex_) = false;
  bool recheck_ ABSL_GUARDED_BY(mutex_) = false;
  bool complete_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_LOG_SHIPPER_H_
