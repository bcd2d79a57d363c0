// Acting on forks' pull requests, on threads that a repository's own events never wait for.

#ifndef SERVER_FORGE_TRIGGERS_FORK_LANE_H_
#define SERVER_FORGE_TRIGGERS_FORK_LANE_H_

#include <atomic>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "server/forge/triggers/handler.h"
#include "server/loop/notifier.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// A repository has one delivery in hand at a time, and the one that has waited longest goes next.
// Not thread-safe. Destruction waits for the deliveries in hand, which end once `cancelled` is
// true.
class ForkLane {
 public:
  ForkLane(Readers& readers, Notifier& notifier, DeliveryHandler& handler,
           Mirrors::Cancelled cancelled)
      : readers_(readers),
        notifier_(notifier),
        handler_(handler),
        cancelled_(std::move(cancelled)) {}

  // Starts on what is due, and returns when to call again. The end of each delivery is announced
  // under kPendingTopic. `repos` are sorted by name.
  absl::StatusOr<absl::Time> Dispatch(const std::vector<v1::Repo>& repos);

 private:
  struct Worker {
    std::string url;
    std::string host;
    // Tells `thread` to stop, since the repository has been removed or has another URL.
    std::atomic<bool> is_outdated = false;
    std::atomic<bool> busy = true;
    // It belongs to `thread` while `busy` is set.
    absl::Time not_before = absl::InfinitePast();
    std::jthread thread;
  };

  void Start(const v1::Repo& repo);
  absl::Status HandleFirst(const v1::Repo& repo, const Mirrors::Cancelled& cancelled);

  Readers& readers_;
  Notifier& notifier_;
  DeliveryHandler& handler_;
  const Mirrors::Cancelled cancelled_;
  // When each repository with pending deliveries was last served.
  std::map<std::string, absl::Time> served_;
  std::map<std::string, Worker> workers_;
};

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_FORK_LANE_H_
