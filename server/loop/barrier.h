// Holds back what the server says and does until the bucket has the commits behind it, so that a
// standby's takeover undoes nothing that anyone has seen.

#ifndef SERVER_LOOP_BARRIER_H_
#define SERVER_LOOP_BARRIER_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace buildml::server {

// A waiter passes once the bucket has every change that could be seen when it came. Waiters pass in
// the order in which they came, and one round of copying serves them all. Until Enable is called,
// each passes at once. This class reads no clock and has no thread. Thread-safe.
class Barrier {
 public:
  using Done = std::function<void(const absl::Status&)>;

  // Call it before the loop starts. `wake` must not block or use this object. It asks the keeper,
  // who does the copying, to call Pass and NextRound.
  void Enable(std::function<void()> wake);
  bool enabled() const { return enabled_; }

  // The loop calls these two around each transaction.
  void BeginBatch();
  void EndBatch(bool has_written);
  // Notes a finished change to a small file of the data folder, which later waiters wait for.
  void NoteChange();

  // These two never block, and neither may their callbacks, which run on the caller's thread or
  // the keeper's. `action` waits through any outage, and is dropped if the server stops first.
  void Then(std::function<void()> action);
  // `done` is always called: with kUnavailable during a long outage, or if the server stops.
  void Ask(Done done);

  // Then and Ask for a thread that may block, which the loop's may not. `cancelled` is polled.
  absl::Status Wait(const std::function<bool()>& cancelled);
  absl::Status WaitUnlessStalled();

  // The mark for a round that is about to start. Nothing if no waiter needs a round.
  std::optional<int64_t> NextRound() const;
  // Lets through the waiters whose changes the bucket has. `mark` is that of a round that has
  // succeeded, or zero. Only one thread may call this.
  void Pass(int64_t mark = 0);
  // Ends with `status` the waits of Ask and WaitUnlessStalled that are under way.
  void Refuse(const absl::Status& status);
  // Ends every wait, now and from now on, for the server is stopping.
  void Close();

  int64_t waiting() const;

 private:
  struct Waiter {
    // The number of changes that the bucket must have. Unset until the batch under way has ended.
    std::optional<int64_t> needs;
    bool is_patient = false;
    Done done;
  };

  void Add(Done done, bool is_patient);
  absl::Status Block(bool is_patient, const std::function<bool()>& cancelled);

  std::atomic<bool> enabled_ = false;
  mutable absl::Mutex mutex_;
  std::function<void()> wake_ ABSL_GUARDED_BY(mutex_);
  // What the server started with counts as the first change.
  int64_t changes_ ABSL_GUARDED_BY(mutex_) = 1;
  int64_t copied_ ABSL_GUARDED_BY(mutex_) = 0;
  bool in_batch_ ABSL_GUARDED_BY(mutex_) = false;
  // Whether Pass is calling a waiter back, which a new one must not overtake.
  bool is_passing_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::deque<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server

#endif  // SERVER_LOOP_BARRIER_H_
