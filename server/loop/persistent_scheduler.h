// Keeps the scheduler and the database in step.

#ifndef SERVER_LOOP_PERSISTENT_SCHEDULER_H_
#define SERVER_LOOP_PERSISTENT_SCHEDULER_H_

#include <functional>
#include <memory>
#include <vector>

#include "server/loop/loop_context.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

class RunMemory;
class Scheduler;

// This class reads no clock and has no thread. Not thread-safe.
class PersistentScheduler {
 public:
  using SaveHook = std::function<absl::Status(LoopContext&, const Changes&)>;
  struct Step {
    // The event must not block. Its error undoes nothing that it did.
    std::function<absl::Status(LoopContext&)> event;
    // If false, the changes of earlier events need not be written before it runs, and a row that
    // several of them change is written once.
    bool uses_database = true;
    // What `event` returned.
    absl::Status status;
  };

  // `database` and `memory` must outlive this object. Without `memory`, a start loads every run.
  PersistentScheduler(const SchedulerSettings& settings, Database& database,
                      std::function<std::string()> new_attempt_id, RunMemory* memory = nullptr);
  ~PersistentScheduler();

  // Makes a scheduler of what is stored, with no agent attached.
  absl::Status Load(absl::Time now);
  // Runs the steps and advances the scheduler, in one transaction, and returns what is then to be
  // acted on. After an error nothing is stored, and the next call begins with Load. `saved` is
  // given the changes as they are written, and its error undoes them all.
  absl::StatusOr<std::vector<Changes>> Run(std::vector<Step>& steps, absl::Time now,
                                           const SaveHook& saved);
  // When Run must next be called even if there are no steps. Call this only after a Load or Run
  // that succeeded.
  absl::Time NextWake() const;

 private:
  // Stores the scheduler's changes, and adds them to `decided`.
  absl::Status Save(LoopContext& ctx, const SaveHook& saved, std::vector<Changes>& decided);

  const SchedulerSettings settings_;
  Database& database_;
  const std::function<std::string()> new_attempt_id_;
  RunMemory* const memory_;
  std::unique_ptr<Scheduler> scheduler_;
  // The runs that Load has cancelled, until a transaction has shown them to its hook.
  std::vector<records::RunRecord> cancelled_;
};

}  // namespace buildml::server

#endif  // SERVER_LOOP_PERSISTENT_SCHEDULER_H_
