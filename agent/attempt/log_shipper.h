// Sending a log to the server while it is written.

#ifndef AGENT_ATTEMPT_LOG_SHIPPER_H_
#define AGENT_ATTEMPT_LOG_SHIPPER_H_

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "agent/attempt/services.h"

namespace buildml::agent {

// Has a thread of its own once there is something to send, so that a slow server holds up nothing
// else. It goes on from whatever size the server says it has. Raising `leave` makes it give up.
class LogShipper {
 public:
  LogShipper(std::string attempt_id, Path log, Server& server, const Interrupt& leave);
  LogShipper(const LogShipper&) = delete;
  LogShipper& operator=(const LogShipper&) = delete;
  ~LogShipper();

  // Says that the file has grown. Thread-safe.
  void Wake();
  // Has it ask what the server holds, which after a restart may be less. Thread-safe.
  void Recheck();
  // Says that the file is complete, and waits until the server has it durably. Returns its size.
  int64_t Finish();

 private:
  void Run();
  // Sends all that is in the file. With either flag it calls the server even if that is nothing.
  absl::Status CatchUp(bool complete, bool recheck);

  const std::string attempt_id_;
  const Path log_;
  Server& server_;
  const Interrupt& leave_;
  int64_t sent_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool grown_ = false;
  bool recheck_ = false;
  bool complete_ = false;
  std::thread thread_;
};

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_LOG_SHIPPER_H_
