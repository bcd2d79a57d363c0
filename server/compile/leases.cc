#include "server/compile/leases.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"

namespace buildml::server::compile {

bool Leases::Queue::Blocks(const std::string& scope) const {
  return holding_scopes.contains(scope) || holding_scopes.contains(kProtectedScope);
}

absl::StatusOr<Leases::Handle> Leases::Take(const LeaseRequest& request,
                                            std::function<void()> on_granted) {
  const Work work(request.repository, request.key);
  absl::ReleasableMutexLock lock(&mutex_);
  const auto counted = claims_by_attempt_.find(request.attempt_id);
  if (counted != claims_by_attempt_.end() && counted->second >= kMostLeasesOfAttempt) {
    return absl::ResourceExhaustedError(
        absl::StrCat("an attempt may hold or wait for ", kMostLeasesOfAttempt, " leases at most"));
  }
  Queue& queue = queues_[work];
  const bool granted = !queue.Blocks(request.scope);
  if (!granted && !request.wait) return absl::AlreadyExistsError("another holds the lease");
  const auto claim =
      queue.claims.insert(queue.claims.end(), {request.attempt_id, request.scope, granted});
  ++claims_by_attempt_[request.attempt_id];
  if (granted) {
    queue.holding_scopes.insert(request.scope);
    ++stats_.held;
    lock.Release();
    on_granted();
  } else {
    claim->on_granted = std::move(on_granted);
    ++stats_.waiting;
  }
  return Handle(this, [this, work, claim](void*) { Drop(work, claim); });
}

void Leases::Drop(const Work& work, std::list<Claim>::iterator claim) {
  std::vector<std::function<void()>> to_tell;
  {
    const absl::MutexLock lock(&mutex_);
    Queue& queue = queues_.at(work);
    const Claim dropped = std::move(*claim);
    queue.claims.erase(claim);
    if (--claims_by_attempt_.at(dropped.attempt_id) == 0) {
      claims_by_attempt_.erase(dropped.attempt_id);
    }
    --(dropped.granted ? stats_.held : stats_.waiting);
    if (dropped.granted) {
      queue.holding_scopes.erase(dropped.scope);
      for (Claim& next : queue.claims) {
        if (next.granted || queue.Blocks(next.scope)) continue;
        next.granted = true;
        queue.holding_scopes.insert(next.scope);
        --stats_.waiting;
        ++stats_.held;
        to_tell.push_back(std::move(next.on_granted));
      }
    }
    if (queue.claims.empty()) queues_.erase(work);
  }
  for (const std::function<void()>& tell : to_tell) tell();
}

LeaseStats Leases::Stats() const {
  const absl::MutexLock lock(&mutex_);
  return stats_;
}

}  // namespace buildml::server::compile
