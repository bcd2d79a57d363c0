#include "server/remotes/remote_calls.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <list>
#include <map>
#include <tuple>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/base/clock.h"
#include "common/base/condition_variable.h"
#include "common/base/periodic_task.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/base/worker_pool.h"
#include "common/http/pause.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(100);
// How long optional calls leave a silent remote alone.
constexpr absl::Duration kSilenceMemory = absl::Minutes(1);
// The number of remotes past which the idle ones are forgotten.
constexpr size_t kRememberedRemotes = 1024;

absl::Status ServerIsStopping() { return absl::UnavailableError("the server is stopping"); }

}  // namespace

// One call. Times are by the steady clock, unless they are to be shown.
struct RemoteCalls::Waiter {
  // The call without its work.
  RemoteCall call;
  std::function<void()> on_change;
  absl::Time shown_start = absl::Now();
  absl::Time start = SteadyNow();
  std::atomic<bool> is_slow = false;
  // In Unix seconds. Zero without a pause.
  std::atomic<int64_t> paused_until = 0;
  // Written once, before `done`.
  absl::StatusOr<std::string> answer;
  std::atomic<bool> done = false;

  // The mutex of State guards the rest.
  std::string task_key;
  std::list<std::shared_ptr<Waiter>>::iterator position;
  int failures = 0;
  absl::Time due = start;
  // The try under way began after this call was made, and so can answer it.
  bool is_served = false;
};

class RemoteCalls::State {
 public:
  State(RetryPolicy retry, const RemoteLimits& limits)
      : retry_(retry), limits_(limits), workers_({.threads = static_cast<size_t>(limits.tries)}) {
    timer_.Start(absl::InfiniteDuration(), [this] { return Tick(); });
  }

  const RemoteLimits& limits() const { return limits_; }

  std::shared_ptr<Waiter> Add(RemoteCall call, std::function<void()> on_change) {
    auto waiter = std::make_shared<Waiter>();
    Work work = std::exchange(call.work, nullptr);
    if (call.shown.empty()) call.shown = call.remote;
    waiter->call = std::move(call);
    const absl::MutexLock lock(&mutex_);
    ForgetIdleRemotes();
    Remote& remote = remotes_[waiter->call.remote];
    waiter->task_key = waiter->call.key.empty() ? absl::StrCat(++serial_) : " " + waiter->call.key;
    if (absl::Status refusal = WhyRefused(*waiter, remote); !refusal.ok()) {
      Answer(*waiter, std::move(refusal));
      return waiter;
    }
    Owner& owner = owners_[waiter->call.owner];
    const auto [lane, is_new_lane] = owner.lanes.try_emplace(waiter->call.remote);
    if (is_new_lane) ++(lane->second.remote = &remote)->lanes;
    const auto [entry, is_new] = lane->second.tasks.try_emplace(waiter->task_key);
    Task& task = entry->second;
    if (is_new) {
      task.name = {waiter->call.owner, waiter->call.remote, waiter->task_key};
      task.owner = &owner;
      task.lane = &lane->second;
      task.work = std::move(work);
      task.time_limit = waiter->call.time_limit;
      ++owner.tasks;
    }
    task.is_wanted = true;
    waiter->position = task.waiters.insert(task.waiters.end(), waiter);
    if (!task.is_running && (is_new || waiter->due < task.place.first)) Enqueue(task, waiter->due);
    if (remote.pause_end > waiter->start) waiter->paused_until = remote.shown_pause_end;
    waiter->on_change = std::move(on_change);
    if (waiter->on_change) {
      recent_.emplace_back(waiter->start + limits_.slow_time, waiter);
      WakeAt(recent_.front().first);
    }
    Dispatch();
    return waiter;
  }

  void Withdraw(Waiter& waiter) {
    if (waiter.done) return;
    const absl::MutexLock lock(&mutex_);
    if (waiter.done) return;
    Task& task =
        owners_.at(waiter.call.owner).lanes.at(waiter.call.remote).tasks.at(waiter.task_key);
    task.waiters.erase(waiter.position);
    if (!task.waiters.empty()) return;
    task.is_wanted = false;
    if (!task.is_running) Erase(task);
  }

  absl::Status Wait(const Ticket& ticket, const std::string& repository,
                    const Cancelled& cancelled) {
    const absl::Time stalls_at = SteadyNow() + limits_.stall_time;
    bool has_stalled = false;
    const absl::Cleanup leave = [&] {
      if (!has_stalled) return;
      const absl::MutexLock lock(&mutex_);
      if (--stalls_.at(repository).waits == 0) stalls_.erase(repository);
    };
    while (!ticket.done()) {
      if (cancelled && cancelled()) return absl::CancelledError("cancelled");
      const absl::MutexLock lock(&mutex_);
      if (SteadyNow() >= stalls_at && !std::exchange(has_stalled, true)) {
        Stall& stall = stalls_[repository];
        ++stall.waits;
        stall.remote = ticket.shown_remote();
      }
      if (!ticket.done()) answered_.WaitWithTimeout(&mutex_, kPollInterval);
    }
    return absl::OkStatus();
  }

  // Counts a caller among the stalled, and returns true, if a remote of `repository` has stalled.
  absl::StatusOr<bool> CountCaller(const std::string& repository) {
    const absl::MutexLock lock(&mutex_);
    const auto stall = stalls_.find(repository);
    if (stall == stalls_.end()) return false;
    const auto own = stalled_callers_.find(repository);
    if (all_stalled_callers_ >= limits_.stalled_callers ||
        (own != stalled_callers_.end() && own->second >= limits_.stalled_callers_per_repository)) {
      return absl::ResourceExhaustedError(absl::StrCat(
          stall->second.remote, " is slow to answer, and too many calls wait already; try later"));
    }
    ++stalled_callers_[repository];
    ++all_stalled_callers_;
    return true;
  }

  void UncountCaller(const std::string& repository) {
    const absl::MutexLock lock(&mutex_);
    --all_stalled_callers_;
    if (--stalled_callers_.at(repository) == 0) stalled_callers_.erase(repository);
  }

  void Pause(const std::string& name, absl::Time until) {
    {
      const absl::MutexLock lock(&mutex_);
      ForgetIdleRemotes();
      BeginPause(name, until);
      Dispatch();
    }
    Notify();
  }

  absl::Duration RestOfPause(const std::string& name) const {
    const absl::MutexLock lock(&mutex_);
    const auto remote = remotes_.find(name);
    if (closed_ || remote == remotes_.end()) return absl::ZeroDuration();
    return std::max(remote->second.pause_end - SteadyNow(), absl::ZeroDuration());
  }

  std::vector<Usage> usage() const {
    const absl::MutexLock lock(&mutex_);
    const absl::Time now = SteadyNow();
    std::map<std::string, Usage> by_name;
    for (const auto& [name, remote] : remotes_) {
      if (remote.pause_end > now) by_name[name].pause = remote.pause_end - now;
    }
    for (const auto& owner : owners_) {
      for (const auto& [name, lane] : owner.second.lanes) {
        Usage& usage = by_name[name];
        usage.running += lane.running;
        usage.queued += static_cast<int>(lane.queue.size());
        for (const auto& [key, task] : lane.tasks) {
          if (task.waiters.empty()) continue;
          usage.longest_wait = std::max(usage.longest_wait, now - task.waiters.front()->start);
        }
      }
    }
    std::vector<Usage> all;
    all.reserve(by_name.size());
    for (auto& [name, usage] : by_name) all.emplace_back(std::move(usage)).remote = name;
    return all;
  }

  std::optional<StalledCall> StalledCallOf(const std::string& name) const {
    const absl::MutexLock lock(&mutex_);
    const auto owner = owners_.find(name);
    if (owner == owners_.end()) return std::nullopt;
    const Waiter* oldest = nullptr;
    for (const auto& lane : owner->second.lanes) {
      for (const auto& [key, task] : lane.second.tasks) {
        if (task.waiters.empty()) continue;
        const Waiter* const first = task.waiters.front().get();
        if (oldest == nullptr || first->start < oldest->start) oldest = first;
      }
    }
    if (oldest == nullptr || SteadyNow() - oldest->start < limits_.stall_time) return std::nullopt;
    return StalledCall{oldest->call.shown, oldest->shown_start};
  }

  void Close() {
    const absl::MutexLock lock(&mutex_);
    closed_ = true;
    for (Task* const task : TasksAt(nullptr)) {
      for (const auto& waiter : std::exchange(task->waiters, {})) {
        Answer(*waiter, ServerIsStopping());
      }
      task->is_wanted = false;
      if (!task->is_running) Erase(*task);
    }
    changed_.clear();
  }

  void Join() {
    Close();
    timer_.Stop();
    workers_.Stop();
  }

 private:
  using Work = decltype(RemoteCall::work);
  // A task's place in its lane's queue: when it is due, and a serial number.
  using Place = std::pair<absl::Time, int64_t>;
  struct Lane;
  struct Owner;

  struct Remote {
    int running = 0;
    int lanes = 0;
    // Whether the last try that ran to its end was answered, if only with a refusal.
    bool answers = false;
    absl::Time last_answer = absl::InfinitePast();
    absl::Time silent_until = absl::InfinitePast();
    absl::Time pause_end = absl::InfinitePast();
    int64_t shown_pause_end = 0;
  };

  // The calls that have one owner, remote and key. A task that is not running is in its lane's
  // queue, and one that is running is never erased.
  struct Task {
    struct {
      std::string owner;
      std::string remote;
      std::string key;
    } name;
    Owner* owner = nullptr;
    Lane* lane = nullptr;
    Work work;
    absl::Duration time_limit;
    // Oldest first.
    std::list<std::shared_ptr<Waiter>> waiters;
    Place place;
    bool is_running = false;
    std::atomic<bool> is_wanted = true;
  };

  // One owner's tasks at one remote.
  struct Lane {
    Remote* remote = nullptr;
    int running = 0;
    std::map<std::string, Task> tasks;
    std::map<Place, Task*> queue;
  };

  struct Owner {
    int running = 0;
    int tasks = 0;
    std::map<std::string, Lane> lanes;
  };

  // The blocking waits of one repository that have lasted for `stall_time`.
  struct Stall {
    int waits = 0;
    std::string remote;
  };

  static absl::Status PauseError(const Waiter& waiter, const Remote& remote) {
    return {waiter.call.retries ? absl::StatusCode::kFailedPrecondition
                                : absl::StatusCode::kUnavailable,
            PausePhrase(waiter.call.shown, absl::FromUnixSeconds(remote.shown_pause_end))};
  }

  static absl::Status SilenceError(const Waiter& waiter) {
    return absl::UnavailableError(waiter.call.shown + " does not answer");
  }

  absl::Status WhyRefused(const Waiter& waiter, const Remote& remote) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const RemoteCall& call = waiter.call;
    if (closed_) return ServerIsStopping();
    if (remote.pause_end - waiter.start > call.longest_pause) return PauseError(waiter, remote);
    if (call.is_optional && remote.silent_until > waiter.start) return SilenceError(waiter);
    const auto owner = owners_.find(call.owner);
    if (owner == owners_.end()) return absl::OkStatus();
    const auto lane = owner->second.lanes.find(call.remote);
    if (lane == owner->second.lanes.end()) {
      if (std::ssize(owner->second.lanes) >= limits_.remotes_per_owner) {
        return absl::ResourceExhaustedError(absl::StrCat(
            call.owner, " may wait for at most ", limits_.remotes_per_owner, " hosts at once"));
      }
    } else if (lane->second.tasks.contains(waiter.task_key)) {
      return absl::OkStatus();
    }
    if (owner->second.tasks < limits_.calls_per_owner) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat(
        call.owner, " may have at most ", limits_.calls_per_owner, " calls to remotes waiting"));
  }

  void Answer(Waiter& waiter, absl::StatusOr<std::string> answer)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    waiter.answer = std::move(answer);
    waiter.done = true;
    NoteChange(waiter);
    answered_.SignalAll();
  }

  // Counts a failed try against `waiter`, which gets either `error` or a time for its next try.
  void CountFailure(Waiter& waiter, const absl::Status& error)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!waiter.call.retries) return Answer(waiter, error);
    if (++waiter.failures >= retry_.tries) return Answer(waiter, GivenUp(error, waiter.failures));
    waiter.due = SteadyNow() + retry_.delay * (int64_t{1} << std::min(waiter.failures - 1, 30));
  }

  void NoteChange(const Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!waiter.on_change) return;
    changed_.push_back(waiter.on_change);
  }

  void Notify() ABSL_LOCKS_EXCLUDED(mutex_) {
    absl::ReleasableMutexLock lock(&mutex_);
    const std::vector<std::function<void()>> callbacks = std::exchange(changed_, {});
    lock.Release();
    for (const std::function<void()>& callback : callbacks) callback();
  }

  void Enqueue(Task& task, absl::Time due) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    task.lane->queue.erase(task.place);
    task.place = {due, ++serial_};
    task.lane->queue.emplace(task.place, &task);
  }

  // Drops the answered calls of a task that is not running, and queues it for the rest, if any.
  void Requeue(Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    task.waiters.remove_if([](const auto& waiter) { return waiter->done.load(); });
    if (task.waiters.empty()) return Erase(task);
    absl::Time due = absl::InfiniteFuture();
    for (const auto& waiter : task.waiters) due = std::min(due, waiter->due);
    Enqueue(task, due);
  }

  void Erase(Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto name = std::move(task.name);
    Owner& owner = *task.owner;
    Lane& lane = *task.lane;
    lane.queue.erase(task.place);
    lane.tasks.erase(name.key);
    --owner.tasks;
    if (!lane.tasks.empty()) return;
    --lane.remote->lanes;
    owner.lanes.erase(name.remote);
    if (owner.lanes.empty()) owners_.erase(name.owner);
  }

  // The tasks at `remote`, or all of them if that is null.
  std::vector<Task*> TasksAt(const Remote* remote) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::vector<Task*> tasks;
    for (auto& owner : owners_) {
      for (auto& [name, lane] : owner.second.lanes) {
        if (remote != nullptr && lane.remote != remote) continue;
        for (auto& [key, task] : lane.tasks) tasks.push_back(&task);
      }
    }
    return tasks;
  }

  // Counts a failure against the queued calls that were due by `due_by`. Thousands of different
  // calls to a remote that is down would otherwise take days to have their tries.
  void FailQueued(const Remote& remote, absl::Time due_by, bool is_paused)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (Task* const task : TasksAt(&remote)) {
      if (task->is_running) continue;
      for (const auto& waiter : task->waiters) {
        if (waiter->due > due_by && !waiter->call.is_optional) continue;
        CountFailure(*waiter, is_paused ? PauseError(*waiter, remote) : SilenceError(*waiter));
      }
      Requeue(*task);
    }
  }

  void BeginPause(const std::string& name, absl::Time until) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Remote& remote = remotes_[name];
    const absl::Time now = absl::Now();
    const absl::Duration length = std::min(until - now, kLongestAskedPause);
    if (length <= absl::ZeroDuration() || SteadyNow() + length <= remote.pause_end) return;
    remote.pause_end = SteadyNow() + length;
    remote.shown_pause_end = absl::ToUnixSeconds(now + length + absl::Seconds(1));
    for (Task* const task : TasksAt(&remote)) {
      if (!task->is_running) ApplyPause(*task);
    }
  }

  // Tells the calls of a task that is not running of their remote's pause, and requeues it.
  void ApplyPause(Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const Remote& remote = *task.lane->remote;
    const absl::Duration rest = remote.pause_end - SteadyNow();
    for (const auto& waiter : task.waiters) {
      if (waiter->done || rest <= absl::ZeroDuration()) continue;
      if (rest > waiter->call.longest_pause) {
        Answer(*waiter, PauseError(*waiter, remote));
      } else if (waiter->paused_until.exchange(remote.shown_pause_end) != remote.shown_pause_end) {
        NoteChange(*waiter);
      }
    }
    Requeue(task);
  }

  bool HasRoom(const Owner& owner, const Lane& lane) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto share = [](int all, bool gets_all) { return gets_all ? all : all - all / 4; };
    const Remote& remote = *lane.remote;
    return running_ < share(limits_.tries, remote.answers) &&
           owner.running < share(limits_.tries_per_owner, remote.answers) &&
           remote.running < share(limits_.tries_per_remote, lane.running == 0) &&
           lane.running < limits_.tries_per_owner_at_remote;
  }

  // The task to try next: that of the owner with the fewest tries under way, at the remote where it
  // has the fewest. Null if none can begin.
  Task* Choose() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::Time now = SteadyNow();
    const auto rank = [](const Task& task) {
      return std::tuple(task.owner->running, task.lane->running, task.place);
    };
    Task* best = nullptr;
    for (const auto& owner : owners_) {
      for (const auto& [name, lane] : owner.second.lanes) {
        if (lane.queue.empty() || !HasRoom(owner.second, lane)) continue;
        Task* const first = lane.queue.begin()->second;
        const absl::Time due = std::max(first->place.first, lane.remote->pause_end);
        if (due > now) {
          WakeAt(due);
        } else if (best == nullptr || rank(*first) < rank(*best)) {
          best = first;
        }
      }
    }
    return best;
  }

  void Dispatch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    while (Task* const task = Choose()) {
      task->lane->queue.erase(task->place);
      CountTry(*task, 1);
      const absl::Time now = SteadyNow();
      for (const auto& waiter : task->waiters) {
        waiter->is_served = true;
        if (waiter->paused_until.exchange(0) != 0) NoteChange(*waiter);
      }
      workers_.Post([this, task, now] { Try(*task, now); });
    }
  }

  void CountTry(Task& task, int change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    task.is_running = change > 0;
    running_ += change;
    task.owner->running += change;
    task.lane->running += change;
    task.lane->remote->running += change;
  }

  void Try(Task& task, absl::Time began) ABSL_LOCKS_EXCLUDED(mutex_) {
    Notify();
    std::atomic<bool> was_stopped = false;
    std::atomic<bool> was_late = false;
    const absl::StatusOr<std::string> answer = task.work([&] {
      if (!task.is_wanted) was_stopped = true;
      if (SteadyNow() - began > task.time_limit) was_late = true;
      return was_stopped || was_late;
    });
    {
      const absl::MutexLock lock(&mutex_);
      CountTry(task, -1);
      if (!answer.ok() && was_stopped) {
        // Any call that came while the try was being stopped gets another.
        for (const auto& waiter : task.waiters) waiter->is_served = false;
        ApplyPause(task);
      } else if (!answer.ok() && was_late) {
        const std::string limit = HumanDuration(task.time_limit);
        OnFailure(task, began, absl::UnavailableError("the remote took longer than " + limit));
      } else if (absl::IsUnavailable(answer.status())) {
        OnFailure(task, began, answer.status());
      } else {
        OnAnswer(task, answer);
      }
      Dispatch();
    }
    Notify();
  }

  void OnAnswer(Task& task, const absl::StatusOr<std::string>& answer)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Remote& remote = *task.lane->remote;
    remote.answers = true;
    remote.last_answer = SteadyNow();
    remote.silent_until = absl::InfinitePast();
    for (const auto& waiter : task.waiters) {
      if (waiter->is_served) Answer(*waiter, answer);
    }
    ApplyPause(task);
  }

  void OnFailure(Task& task, absl::Time began, const absl::Status& error)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::Time now = SteadyNow();
    const std::string name = task.name.remote;
    Remote& remote = *task.lane->remote;
    const bool answered_before = std::exchange(remote.answers, false);
    const bool was_paused = remote.pause_end > now;
    for (const auto& waiter : task.waiters) {
      // A try that another call brought about does not cut this one's delay short.
      if (std::exchange(waiter->is_served, false) && waiter->due <= began) {
        CountFailure(*waiter, error);
      }
    }
    ApplyPause(task);
    if (const std::optional<absl::Time> until = http::AskedPause(error)) BeginPause(name, *until);
    if (remote.pause_end > now) {
      if (!was_paused && !answered_before) FailQueued(remote, began, /*is_paused=*/true);
    } else if (now - began >= limits_.silence_time && remote.last_answer < began) {
      remote.silent_until = now + kSilenceMemory;
      FailQueued(remote, began + (now - began) / 2, /*is_paused=*/false);
    }
  }

  void WakeAt(absl::Time time) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (time >= next_tick_) return;
    next_tick_ = time;
    timer_.Request();
  }

  absl::Duration Tick() ABSL_LOCKS_EXCLUDED(mutex_) {
    absl::ReleasableMutexLock lock(&mutex_);
    if (const absl::Time now = SteadyNow(); now >= next_tick_) {
      for (; !recent_.empty() && recent_.front().first <= now; recent_.pop_front()) {
        const std::shared_ptr<Waiter> waiter = recent_.front().second.lock();
        if (waiter == nullptr || waiter->done) continue;
        waiter->is_slow = true;
        NoteChange(*waiter);
      }
      next_tick_ = recent_.empty() ? absl::InfiniteFuture() : recent_.front().first;
      Dispatch();
    }
    const absl::Time next = next_tick_;
    lock.Release();
    Notify();
    return next - SteadyNow();
  }

  void ForgetIdleRemotes() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (remotes_.size() < forget_at_) return;
    std::erase_if(remotes_, [now = SteadyNow()](const auto& remote) {
      return remote.second.lanes == 0 && remote.second.pause_end <= now;
    });
    forget_at_ = remotes_.size() + kRememberedRemotes;
  }

  const RetryPolicy retry_;
  const RemoteLimits limits_;
  mutable absl::Mutex mutex_;
  ConditionVariable answered_;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t serial_ ABSL_GUARDED_BY(mutex_) = 0;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::string, Remote> remotes_ ABSL_GUARDED_BY(mutex_);
  size_t forget_at_ ABSL_GUARDED_BY(mutex_) = kRememberedRemotes;
  std::map<std::string, Owner> owners_ ABSL_GUARDED_BY(mutex_);
  // The calls that are not yet slow, each with the time at which it will be.
  std::deque<std::pair<absl::Time, std::weak_ptr<Waiter>>> recent_ ABSL_GUARDED_BY(mutex_);
  // The callbacks for Notify to call, once the mutex is released.
  std::vector<std::function<void()>> changed_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_tick_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  // By repository.
  std::map<std::string, Stall> stalls_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, int> stalled_callers_ ABSL_GUARDED_BY(mutex_);
  int all_stalled_callers_ ABSL_GUARDED_BY(mutex_) = 0;
  WorkerPool workers_;
  PeriodicTask timer_;
};

RemoteCalls::Ticket::~Ticket() { state_.Withdraw(*waiter_); }

const std::string& RemoteCalls::Ticket::key() const { return waiter_->call.key; }

bool RemoteCalls::Ticket::done() const { return waiter_->done; }

const absl::StatusOr<std::string>& RemoteCalls::Ticket::answer() const { return waiter_->answer; }

const std::string& RemoteCalls::Ticket::shown_remote() const { return waiter_->call.shown; }

absl::Time RemoteCalls::Ticket::start_time() const { return waiter_->shown_start; }

bool RemoteCalls::Ticket::is_slow() const { return waiter_->is_slow; }

std::optional<absl::Time> RemoteCalls::Ticket::paused_until() const {
  const int64_t seconds = waiter_->paused_until;
  return seconds == 0 ? std::nullopt : std::optional(absl::FromUnixSeconds(seconds));
}

RemoteCalls::Caller::Caller(RemoteCalls& calls, std::string repository, Cancelled has_left)
    : state_(*calls.state_),
      repository_(std::move(repository)),
      has_left_(std::move(has_left)),
      start_(SteadyNow()) {}

RemoteCalls::Caller::~Caller() {
  if (is_counted_) state_.UncountCaller(repository_);
}

bool RemoteCalls::Caller::ShouldStop() {
  if (!is_counted_ && refusal_.ok() && SteadyNow() - start_ >= state_.limits().stall_time) {
    const absl::StatusOr<bool> counted = state_.CountCaller(repository_);
    is_counted_ = counted.value_or(false);
    refusal_ = counted.status();
  }
  return !refusal_.ok() || has_left_();
}

RemoteCalls::RemoteCalls(RetryPolicy retry, const RemoteLimits& limits)
    : state_(std::make_unique<State>(retry, limits)) {}

RemoteCalls::~RemoteCalls() { Join(); }

std::shared_ptr<const RemoteCalls::Ticket> RemoteCalls::Start(RemoteCall call,
                                                              std::function<void()> on_change) {
  return std::make_shared<Ticket>(*state_, state_->Add(std::move(call), std::move(on_change)));
}

absl::Status RemoteCalls::Wait(const Ticket& ticket, const std::string& repository,
                               const Cancelled& cancelled) {
  return state_->Wait(ticket, repository, cancelled);
}

absl::StatusOr<std::string> RemoteCalls::Do(RemoteCall call, const Cancelled& cancelled) {
  BUILDML_CHECK(call.key.empty());
  // The promise is broken, which ends the wait for it, when the work is destroyed.
  auto lifetime = std::make_shared<std::promise<void>>();
  const absl::Cleanup outlast = [destroyed = lifetime->get_future()] { destroyed.wait(); };
  call.work = [lifetime = std::move(lifetime), work = std::exchange(call.work, nullptr)](
                  const Cancelled& stop) { return work(stop); };
  call.longest_pause = std::min(call.longest_pause, kLongestPauseOfCaller);
  const std::string repository = call.owner;
  const std::shared_ptr<const Ticket> ticket = Start(std::move(call));
  RETURN_IF_ERROR(Wait(*ticket, repository, cancelled));
  return ticket->answer();
}

void RemoteCalls::Pause(const std::string& remote, absl::Time until) {
  state_->Pause(remote, until);
}

absl::Status RemoteCalls::WaitOutPause(const std::string& remote, const Cancelled& cancelled) {
  for (absl::Duration rest; (rest = state_->RestOfPause(remote)) > absl::ZeroDuration();) {
    if (cancelled && cancelled()) return absl::CancelledError("cancelled");
    absl::SleepFor(std::min(rest, kPollInterval));
  }
  return absl::OkStatus();
}

std::vector<RemoteCalls::Usage> RemoteCalls::usage() const { return state_->usage(); }

std::optional<RemoteCalls::StalledCall> RemoteCalls::StalledCallOf(const std::string& owner) const {
  return state_->StalledCallOf(owner);
}

void RemoteCalls::Close() { state_->Close(); }

void RemoteCalls::Join() { state_->Join(); }

std::string PausePhrase(const std::string& remote, absl::Time until) {
  return remote + absl::FormatTime(" has asked for a pause until %Y-%m-%d %H:%M:%S UTC", until,
                                   absl::UTCTimeZone());
}

}  // namespace buildml::server
