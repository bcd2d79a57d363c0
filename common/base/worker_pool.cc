#include "common/base/worker_pool.h"

#include <deque>
#include <list>
#include <map>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/base/clock.h"
#include "common/base/condition_variable.h"

namespace buildml {

class WorkerPool::State {
 public:
  explicit State(const Limits& limits) : limits_(limits) {}

  bool Post(const std::string& key, Work work) {
    const absl::MutexLock lock(&mutex_);
    if (stopped_) return false;
    const auto share = shares_.try_emplace(key).first;
    if (share->second.running < limits_.threads_per_key && running_ < limits_.threads) {
      HandOver(Begin(share, std::move(work)));
      return true;
    }
    share->second.queue.push_back(std::move(work));
    ++queued_;
    OfferTurn(share);
    return false;
  }

  void Stop() {
    // Work is destroyed outside the lock, since what it holds may post more.
    std::vector<std::list<Work>> dropped;
    std::thread last;
    {
      const absl::MutexLock lock(&mutex_);
      stopped_ = true;
      for (auto& [key, share] : shares_) dropped.push_back(std::exchange(share.queue, {}));
      turns_.clear();
      queued_ = 0;
      for (Worker* worker : idle_) worker->woken.Signal();
      while (!workers_.empty()) all_ended_.Wait(&mutex_);
      last = std::move(last_ended_);
    }
    if (last.joinable()) last.join();
  }

  Usage usage() const {
    const absl::MutexLock lock(&mutex_);
    return {.threads = workers_.size(), .running = running_, .queued = queued_};
  }

 private:
  struct Share {
    std::list<Work> queue;
    size_t running = 0;
    bool in_turns = false;
  };
  using Shares = std::map<std::string, Share>;

  struct Task {
    Shares::iterator share;
    Work work;
  };

  struct Worker {
    std::thread thread;
    ConditionVariable woken;
    std::optional<Task> task;
  };

  Task Begin(Shares::iterator share, Work work) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ++share->second.running;
    ++running_;
    return {share, std::move(work)};
  }

  // The thread that was busy last gets the task, so that those that are not needed stay idle and
  // end.
  void HandOver(Task task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (idle_.empty()) {
      const auto worker = workers_.emplace(workers_.end());
      worker->task = std::move(task);
      worker->thread = std::thread([this, worker] { Serve(worker); });
      return;
    }
    idle_.back()->task = std::move(task);
    idle_.back()->woken.Signal();
    idle_.pop_back();
  }

  // Puts a key at the end of the line, if it has work that its share leaves room for.
  void OfferTurn(Shares::iterator share) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Share& own = share->second;
    if (own.in_turns || own.queue.empty() || own.running >= limits_.threads_per_key) return;
    own.in_turns = true;
    turns_.push_back(share);
  }

  // Ends a task of `share`, and returns the one whose turn it is.
  std::optional<Task> Finish(Shares::iterator share) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    --running_;
    if (--share->second.running == 0 && share->second.queue.empty()) {
      shares_.erase(share);
    } else {
      OfferTurn(share);
    }
    if (turns_.empty()) return std::nullopt;
    const Shares::iterator next = turns_.front();
    turns_.pop_front();
    next->second.in_turns = false;
    Task task = Begin(next, std::move(next->second.queue.front()));
    next->second.queue.pop_front();
    --queued_;
    OfferTurn(next);
    return task;
  }

  // Returns once the worker has a task, or should end.
  void WaitIdle(Worker& worker) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    idle_.push_back(&worker);
    const absl::Time end = SteadyNow() + limits_.idle_time;
    while (!worker.task && !stopped_ && SteadyNow() < end) {
      worker.woken.WaitWithTimeout(&mutex_, end - SteadyNow());
    }
    if (!worker.task) std::erase(idle_, &worker);
  }

  void Serve(std::list<Worker>::iterator worker) {
    mutex_.Lock();
    while (std::optional<Task> task = std::exchange(worker->task, std::nullopt)) {
      mutex_.Unlock();
      task->work();
      task->work = nullptr;
      mutex_.Lock();
      worker->task = Finish(task->share);
      if (!worker->task) WaitIdle(*worker);
    }
    std::thread earlier = std::exchange(last_ended_, std::move(worker->thread));
    workers_.erase(worker);
    all_ended_.SignalAll();
    mutex_.Unlock();
    if (earlier.joinable()) earlier.join();
  }

  const Limits limits_;
  mutable absl::Mutex mutex_;
  ConditionVariable all_ended_;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  // The keys that have work, running or queued.
  Shares shares_ ABSL_GUARDED_BY(mutex_);
  // The keys that wait only for a thread of the pool.
  std::deque<Shares::iterator> turns_ ABSL_GUARDED_BY(mutex_);
  size_t running_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t queued_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<Worker> workers_ ABSL_GUARDED_BY(mutex_);
  std::vector<Worker*> idle_ ABSL_GUARDED_BY(mutex_);
  // A thread cannot join itself, so each that ends joins the one that ended before it.
  std::thread last_ended_ ABSL_GUARDED_BY(mutex_);
};

WorkerPool::WorkerPool(const Limits& limits) : state_(std::make_unique<State>(limits)) {}

WorkerPool::~WorkerPool() { Stop(); }

bool WorkerPool::Post(const std::string& key, Work work) {
  return state_->Post(key, std::move(work));
}

void WorkerPool::Stop() { state_->Stop(); }

WorkerPool::Usage WorkerPool::usage() const { return state_->usage(); }

}  // namespace buildml
