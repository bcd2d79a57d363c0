// The thread that owns the scheduler: decide, commit, act.

#ifndef SERVER_LOOP_LOOP_H_
#define SERVER_LOOP_LOOP_H_

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/base/condition_variable.h"
#include "server/loop/barrier.h"
#include "server/loop/persistent_scheduler.h"

namespace buildml::server {

// The loop takes the events that have arrived, runs them in one transaction, and only then answers
// their callers and acts. If the transaction fails, memory is thrown away and read again from the
// database, just as after a crash. Thread-safe.
class Loop {
 public:
  // An event must not block. Its error goes to its caller, and undoes nothing that it did.
  using Event = std::function<absl::Status(LoopContext&)>;
  using Done = std::function<void(const absl::Status&)>;

  // The hooks run on the loop's thread, and must not block.
  struct Hooks {
    // Called in the transaction, once the changes are written. An error undoes the whole batch.
    PersistentScheduler::SaveHook saved = [](LoopContext&, const Changes&) {
      return absl::OkStatus();
    };
    std::function<void(Changes)> committed = [](const Changes&) {};
    std::function<void(absl::Duration)> timed = [](absl::Duration) {};
    // Called after a batch fails to commit. The scheduler is then reloaded from the database, with
    // no agent attached.
    std::function<void()> reset = [] {};
  };

  Loop(const SchedulerSettings& settings, std::unique_ptr<Database> database,
       RunMemory* memory = nullptr);
  ~Loop();

  absl::Status Start(Hooks hooks);
  // Finishes the events already posted and stops the thread. Events posted later fail with
  // kUnavailable, and so do the waits for the barrier that one more round does not end.
  void Stop();

  // `done` is called once the event is committed, or has failed to be.
  void Post(Event event, Done done = nullptr);
  // A cheaper Post, for an event that does not use `LoopContext::database`.
  void PostToScheduler(Event event, Done done = nullptr);
  // Posts and waits. Never call it from the loop's own thread.
  absl::Status Call(Event event);

  // Why the last write failed, until one succeeds. Also an error while one batch of events has been
  // running for longer than `patience`.
  absl::Status Health(absl::Duration patience = absl::Minutes(1)) const;

  // Whatever tells the outside of a commit, or acts on one there, first waits for this.
  Barrier& barrier() { return barrier_; }

 private:
  struct Pending {
    PersistentScheduler::Step step;
    Done done;
  };
  struct Batch {
    std::vector<PersistentScheduler::Step> steps;
    // The `done` callback of each step, in the same order.
    std::vector<Done> callers;
  };

  void Add(PersistentScheduler::Step step, Done done);
  // Waits for an event, or until `wake`. Nothing once the loop is stopping and has no event left.
  std::optional<Batch> TakeBatch(absl::Time wake);
  void Work();
  absl::Status RunBatch(Batch& batch);

  const std::unique_ptr<Database> database_;
  PersistentScheduler scheduler_;
  Hooks hooks_;
  Barrier barrier_;
  std::thread thread_;

  mutable absl::Mutex mutex_;
  ConditionVariable wake_;
  std::deque<Pending> pending_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status health_ ABSL_GUARDED_BY(mutex_);
  // When the batch under way was taken, by the steady clock.
  absl::Time busy_since_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
};

}  // namespace buildml::server

#endif  // SERVER_LOOP_LOOP_H_
