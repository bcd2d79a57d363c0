// The process that runs one attempt and outlives the agent, and the agent's hold on it.

#ifndef AGENT_RUNNERS_SUPERVISOR_H_
#define AGENT_RUNNERS_SUPERVISOR_H_

#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "agent/runners/job.h"
#include "agent/state/interrupt.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// The body of "buildagent-ml supervise FOLDER": runs the job there and writes its log and result.
// Returns the exit status.
int Supervise(const AttemptFolder& folder);

// Destroying a handle leaves the supervisor running. Not thread-safe.
class SupervisorHandle {
 public:
  // A handle on whatever supervisor the folder has or had.
  explicit SupervisorHandle(AttemptFolder folder) : folder_(std::move(folder)) {}
  SupervisorHandle(const SupervisorHandle&) = delete;
  SupervisorHandle& operator=(const SupervisorHandle&) = delete;
  ~SupervisorHandle();

  // Starts "`program` supervise FOLDER".
  absl::Status Start(const Path& program);

  // Waits for the supervisor to end, passing `stop` on to it and calling `log_grew` as it writes.
  // Returns false, with the job untouched, once `leave` is raised.
  bool Wait(const Interrupt& stop, const Interrupt& leave, const std::function<void()>& log_grew);

 private:
  void RequestStop() const;

  AttemptFolder folder_;
  std::optional<Process> child_;
};

bool HasSupervisor(const AttemptFolder& folder);

// Ends whatever remains of a job whose supervisor died.
absl::Status CleanUpAfterSupervisor(const Job& job);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SUPERVISOR_H_
