// The thread that owns the scheduler: decide, commit, act.

#ifndef SERVER_CONTROL_LOOP_H_
#define SERVER_CONTROL_LOOP_H_

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "server/scheduler/scheduler.h"
#include "server/store/database.h"

namespace buildml::server {

// What an event may use, while it runs.
struct Turn {
  Scheduler& scheduler;
  // In the batch's transaction, with the changes of every earlier event.
  Database& database;
  absl::Time now;
};

// It takes the events that have arrived, runs them in one transaction, and only then answers their
// callers and acts. If the transaction fails, memory is thrown away and read again from the
// database, just as after a crash. Thread-safe.
class Loop {
 public:
  // It must not block. Its error goes to its caller, and undoes nothing that it did.
  using Event = std::function<absl::Status(Turn&)>;

  // These run on the loop's thread, and must not block.
  struct Hooks {
    // In the transaction, once the changes are written. An error undoes the whole batch.
    std::function<absl::Status(Turn&, const Changes&)> saved;
    std::function<void(const Changes&)> committed;
    std::function<void(absl::Duration)> timed;
    // The scheduler has been replaced, and the new one has no agent attached.
    std::function<void()> reset;
  };

  Loop(SchedulerSettings settings, std::unique_ptr<Database> database)
      : settings_(settings), database_(std::move(database)) {}
  ~Loop() { Stop(); }

  absl::Status Start(Hooks hooks);
  // Finishes the events already given. Later ones are kUnavailable.
  void Stop();

  // `done` is called once the event is committed, or has failed to be.
  void Post(Event event, std::function<void(const absl::Status&)> done = nullptr);
  // Posts and waits. Never call it from the loop's own thread.
  absl::Status Call(Event event);

  // Why the last write failed, until one succeeds.
  absl::Status Health() const;

 private:
  struct Pending {
    Event event;
    std::function<void(const absl::Status&)> done;
    absl::Status status;
  };

  void Work();
  absl::Status RunBatch(std::vector<Pending>& batch);
  absl::Status Load();

  const SchedulerSettings settings_;
  const std::unique_ptr<Database> database_;
  std::unique_ptr<Scheduler> scheduler_;
  Hooks hooks_;
  std::thread thread_;

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Pending> pending_;
  bool stopping_ = false;
  absl::Status health_;
};

}  // namespace buildml::server

#endif  // SERVER_CONTROL_LOOP_H_
