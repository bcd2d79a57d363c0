#include "server/runs/shell/rendezvous.h"

#include <chrono>

#include "absl/cleanup/cleanup.h"
#include "common/base/digest.h"
#include "common/base/status.h"

namespace buildml::server {

absl::Status Rendezvous::Await(const Visit& visit) {
  const std::string id = RandomHex(16);
  std::unique_lock lock(mutex_);
  const Place& place = places_[id] = {.attempt_id = visit.attempt_id};
  lock.unlock();
  const absl::Cleanup leave = [&] {
    if (!lock.owns_lock()) lock.lock();
    places_.erase(id);
    changed_.notify_all();
  };
  RETURN_IF_ERROR(visit.order(id));
  lock.lock();
  while (!changed_.wait_for(lock, std::chrono::milliseconds(100),
                            [&place] { return place.line != nullptr; })) {
    RETURN_IF_ERROR(visit.keep_waiting());
  }
  lock.unlock();
  return visit.talk(*place.line);
}

absl::Status Rendezvous::Arrive(const std::string& shell_id, const AgentLine& line,
                                const std::function<absl::Status(const std::string&)>& may) {
  std::unique_lock lock(mutex_);
  const auto find = [&]() -> absl::StatusOr<Place*> {
    const auto found = places_.find(shell_id);
    if (found != places_.end() && found->second.line == nullptr) return &found->second;
    return absl::NotFoundError("nobody waits for that shell");
  };
  ASSIGN_OR_RETURN(Place * place, find());
  const std::string attempt_id = place->attempt_id;
  lock.unlock();
  RETURN_IF_ERROR(may(attempt_id));
  lock.lock();
  ASSIGN_OR_RETURN(place, find());
  place->line = &line;
  changed_.notify_all();
  changed_.wait(lock, [&] { return !places_.contains(shell_id); });
  return absl::OkStatus();
}

}  // namespace buildml::server
