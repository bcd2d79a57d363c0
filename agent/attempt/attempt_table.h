// Every attempt that the agent holds.

#ifndef AGENT_ATTEMPT_ATTEMPT_TABLE_H_
#define AGENT_ATTEMPT_ATTEMPT_TABLE_H_

#include <cstdint>
#include <memory>
#include <set>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "agent/attempt/attempt.h"
#include "agent/logic/attempt_set.h"
#include "agent/runners/select/runners.h"

namespace buildml::agent {

// Starts, adopts and finds the agent's attempts. Thread-safe, and quick enough to call from the
// thread that reads the server's stream. Destruction leaves jobs running.
class AttemptTable {
 public:
  // `container` is as for Runners.
  AttemptTable(Path root, AttemptDeps deps, bool ephemeral, JobContainer* container = nullptr)
      : root_(std::move(root)),
        runners_(deps.settings.supervisor_program, container),
        deps_(std::move(deps)),
        attempt_set_(ephemeral) {}
  AttemptTable(const AttemptTable&) = delete;
  AttemptTable& operator=(const AttemptTable&) = delete;
  ~AttemptTable();

  // Adopts the attempts that an earlier agent left on disk. Call it before HandleOrders.
  void AdoptAll();

  // Applies the server's orders; see AttemptSet::HandleOrders. `drop_report` must not use the
  // table.
  void HandleOrders(const v1::AttachResponse& orders,
                    absl::FunctionRef<void(const std::string&)> drop_report);

  // Sets the settings of the attempts that start from now on.
  void Configure(AttemptSettings settings);

  // How to enter an attempt that is running or held.
  //
  // kNotFound: it is not here. kFailedPrecondition: it is in set-up, has ended, or is a bake job.
  // kUnavailable: its container is still starting; ask again.
  absl::StatusOr<Terminal> OpenTerminal(const std::string& id, const ShellOptions& options);

  // Whether the attempt is here and may have processes or a container.
  bool IsActive(const std::string& id);
  // Whether no attempt may have processes or a container.
  bool IsIdle();
  // Whether every attempt has been forgotten and deleted.
  bool IsEmpty();
  // The pinned references and ids of the images that active attempts use.
  std::set<std::string> ImagesInUse();
  // How many attempts have ever been started or adopted.
  int64_t CountTaken();

 private:
  std::unique_ptr<Attempt> Start(const v1::Assignment& assignment)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Path root_;
  Runners runners_;
  absl::Mutex mutex_;
  AttemptDeps deps_ ABSL_GUARDED_BY(mutex_);
  AttemptSet<Attempt> attempt_set_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_ATTEMPT_TABLE_H_
