// The calls that the server makes to git hosts, LFS servers and registries while it takes events
// and plans jobs. docs/remotes.md has the rules.

#ifndef SERVER_REMOTES_REMOTE_CALLS_H_
#define SERVER_REMOTES_REMOTE_CALLS_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/storage/git/remote.h"

namespace buildml::server {

// Polled several times a second; true ends the work with kCancelled.
using Cancelled = std::function<bool()>;

struct RemoteCall {
  // The host that is called, with no credentials. It has a share of the workers, and one pause.
  std::string remote;
  // The remote's name in what the caller is told. Empty: `remote`.
  std::string shown;
  // The users who have one share of the workers between them, such as a repository's forks.
  std::string owner;
  // Calls with one owner, remote and key do the same thing, so one try answers all that were made
  // before it began. Empty for a call that shares nothing.
  std::string key;
  // Makes one try. kUnavailable means that the remote is down, and may carry an http::AskedPause.
  std::function<absl::StatusOr<std::string>(const Cancelled&)> work;
  // With retries, a remote that stays down is kFailedPrecondition. Without, it is kUnavailable.
  bool retries = true;
  // The caller can do without the answer, so a remote that was silent a moment ago is not called.
  bool is_optional = false;
  // The longest that one try may take. The first fetch of a large repository can take hours.
  absl::Duration time_limit = absl::Hours(24);
  // The call fails at once if the remote has asked for a longer pause than this.
  absl::Duration longest_pause = absl::InfiniteDuration();
};

// The longest pause that is waited out for a user or an event, which keeps a thread meanwhile.
inline constexpr absl::Duration kLongestPauseOfCaller = absl::Minutes(1);

struct RemoteLimits {
  // The tries under way at once. The last quarter of these two is kept for remotes that answered
  // their last try.
  int tries = 256;
  int tries_per_owner = 32;
  // The last quarter is kept for owners that have no try under way there.
  int tries_per_remote = 64;
  int tries_per_owner_at_remote = 8;
  // The different calls that one owner may have unanswered, and the remotes that they are to.
  int calls_per_owner = 20'000;
  int remotes_per_owner = 256;
  // The API calls that may wait for remotes for longer than `stall_time`.
  int stalled_callers = 256;
  int stalled_callers_per_repository = 32;
  absl::Duration stall_time = absl::Seconds(5);
  // A wait is worth showing after this long.
  absl::Duration slow_time = absl::Seconds(1);
  // A remote is silent once a try has failed after this long, and no other was answered meanwhile.
  absl::Duration silence_time = absl::Seconds(10);
};

// Runs calls on a bounded set of workers, shared out among remotes and owners. A call that waits
// for a worker, a retry or the end of a pause has no thread. Thread-safe.
class RemoteCalls {
  class State;
  struct Waiter;

 public:
  // The claim to one call's answer. Destroying it withdraws the call, and stops the try under way
  // unless another call with the same key remains. It must not outlive the RemoteCalls.
  class Ticket {
   public:
    Ticket(State& state, std::shared_ptr<Waiter> waiter)
        : state_(state), waiter_(std::move(waiter)) {}
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    const std::string& key() const;
    bool done() const;
    // The answer, once `done` is true.
    const absl::StatusOr<std::string>& answer() const;
    const std::string& shown_remote() const;
    absl::Time start_time() const;
    // Whether the call has waited for RemoteLimits::slow_time. Kept only with an `on_change`.
    bool is_slow() const;
    // The end of the pause that holds the call back, if one does.
    std::optional<absl::Time> paused_until() const;

   private:
    State& state_;
    const std::shared_ptr<Waiter> waiter_;
  };

  // An API call that may wait for remotes on its own thread. Only so many go on waiting once a
  // remote of their repository has stalled. Not thread-safe.
  class Caller {
   public:
    Caller(RemoteCalls& calls, std::string repository, Cancelled has_left);
    Caller(const Caller&) = delete;
    Caller& operator=(const Caller&) = delete;
    ~Caller();

    // True once the user has left, or the call is one too many.
    bool ShouldStop();
    // The call's `result`, with the reason in place of kCancelled if it was one too many.
    template <typename T>
    absl::StatusOr<T> Explain(absl::StatusOr<T> result) const {
      if (absl::IsCancelled(result.status()) && !refusal_.ok()) return refusal_;
      return result;
    }

   private:
    State& state_;
    const std::string repository_;
    const Cancelled has_left_;
    const absl::Time start_;
    bool is_counted_ = false;
    absl::Status refusal_;
  };

  struct Usage {
    std::string remote;
    int running = 0;
    int queued = 0;
    absl::Duration longest_wait;
    // The rest of the pause that the remote asked for.
    absl::Duration pause;
  };

  struct StalledCall {
    std::string shown_remote;
    absl::Time start_time;
  };

  explicit RemoteCalls(RetryPolicy retry, const RemoteLimits& limits = {});
  ~RemoteCalls();

  // Makes a call without waiting for it. `on_change` is called, on any thread but this one and with
  // no lock held, when the ticket becomes done or slow, or its pause changes.
  std::shared_ptr<const Ticket> Start(RemoteCall call, std::function<void()> on_change = nullptr);
  // Waits until `ticket` is done, for a Caller or an event of `repository`.
  absl::Status Wait(const Ticket& ticket, const std::string& repository,
                    const Cancelled& cancelled);
  // Makes a call whose owner is a repository, and waits. The call must have no key, and its work
  // may borrow from the caller, since it has ended by the time that this returns.
  absl::StatusOr<std::string> Do(RemoteCall call, const Cancelled& cancelled);

  // These two let work that has threads of its own, such as copying an image, share the pauses.
  void Pause(const std::string& remote, absl::Time until);
  absl::Status WaitOutPause(const std::string& remote, const Cancelled& cancelled);

  // The remotes that have a call or a pause, by name.
  std::vector<Usage> usage() const;
  // The oldest call of `owner`, if it has waited for RemoteLimits::stall_time.
  std::optional<StalledCall> StalledCallOf(const std::string& owner) const;

  // Fails every call, present and future, with kUnavailable, and stops the tries under way.
  void Close();
  // Closes, and waits until no work or `on_change` is running. The destructor does too.
  void Join();

 private:
  const std::unique_ptr<State> state_;
};

// "REMOTE has asked for a pause until TIME".
std::string PausePhrase(const std::string& remote, absl::Time until);

}  // namespace buildml::server

#endif  // SERVER_REMOTES_REMOTE_CALLS_H_
