#include "server/runs/shell/rendezvous.h"

#include "absl/cleanup/cleanup.h"
#include "common/base/digest.h"
#include "common/base/status.h"

namespace buildml::server {

absl::Status Rendezvous::Await(const ShellSession& session) {
  const std::string id = RandomHex(16);
  {
    const absl::MutexLock lock(&mutex_);
    waiters_[id] = {.attempt_id = session.attempt_id};
  }
  const absl::Cleanup leave = [&] {
    const absl::MutexLock lock(&mutex_);
    waiters_.erase(id);
    changed_.SignalAll();
  };
  RETURN_IF_ERROR(session.order(id));
  ASSIGN_OR_RETURN(const ShellStream* const stream, WaitForStream(id, session));
  return session.talk(*stream);
}

absl::StatusOr<const ShellStream*> Rendezvous::WaitForStream(const std::string& shell_id,
                                                             const ShellSession& session) {
  const absl::MutexLock lock(&mutex_);
  const Waiter& waiter = waiters_.at(shell_id);
  while (waiter.stream == nullptr) {
    changed_.WaitWithTimeout(&mutex_, absl::Milliseconds(100));
    if (waiter.stream == nullptr) RETURN_IF_ERROR(session.keep_waiting());
  }
  return waiter.stream;
}

absl::StatusOr<Rendezvous::Waiter*> Rendezvous::FindWaiter(const std::string& shell_id) {
  const auto found = waiters_.find(shell_id);
  if (found != waiters_.end() && found->second.stream == nullptr) return &found->second;
  return absl::NotFoundError("nobody waits for that shell");
}

absl::Status Rendezvous::Arrive(const std::string& shell_id, const ShellStream& stream,
                                const std::function<absl::Status(const std::string&)>& may) {
  std::string attempt_id;
  {
    const absl::MutexLock lock(&mutex_);
    ASSIGN_OR_RETURN(const Waiter* const waiter, FindWaiter(shell_id));
    attempt_id = waiter->attempt_id;
  }
  RETURN_IF_ERROR(may(attempt_id));
  const absl::MutexLock lock(&mutex_);
  ASSIGN_OR_RETURN(Waiter* const waiter, FindWaiter(shell_id));
  waiter->stream = &stream;
  changed_.SignalAll();
  while (waiters_.contains(shell_id)) changed_.Wait(&mutex_);
  return absl::OkStatus();
}

}  // namespace buildml::server
