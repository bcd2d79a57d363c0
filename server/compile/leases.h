// Leases on pieces of work, so that one attempt compiles a unit while the others wait for its
// entry.

#ifndef SERVER_COMPILE_LEASES_H_
#define SERVER_COMPILE_LEASES_H_

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace buildml::server::compile {

// The most leases that one attempt may hold and wait for together.
inline constexpr int kMostLeasesOfAttempt = 512;

struct LeaseRequest {
  std::string attempt_id;
  std::string repository;
  std::string scope;
  std::string key;
  bool wait = false;
};

struct LeaseStats {
  int64_t held = 0;
  int64_t waiting = 0;
};

// Thread-safe, and no call blocks. A request gives way only to a holder whose entry it could read:
// one in its own scope or in "protected".
class Leases {
 public:
  // Ends the lease, or the wait for it, when its last copy is dropped. It must not outlive Leases.
  using Handle = std::shared_ptr<void>;

  // Calls `on_granted` once the lease is the caller's, with no lock held: from this call, or from
  // the drop of another's handle. So that call may come just after this handle has been dropped.
  //   kAlreadyExists: the request would have to wait, and `wait` is not set.
  //   kResourceExhausted: the attempt has too many leases.
  absl::StatusOr<Handle> Take(const LeaseRequest& request, std::function<void()> on_granted);

  LeaseStats Stats() const;

 private:
  struct Claim {
    std::string attempt_id;
    std::string scope;
    bool granted = false;
    std::function<void()> on_granted;
  };
  struct Queue {
    bool Blocks(const std::string& scope) const;

    // In the order of their arrival.
    std::list<Claim> claims;
    // Each scope has one holder at most.
    absl::flat_hash_set<std::string> holding_scopes;
  };
  // A repository and a key.
  using Work = std::pair<std::string, std::string>;

  void Drop(const Work& work, std::list<Claim>::iterator claim);

  mutable absl::Mutex mutex_;
  absl::node_hash_map<Work, Queue> queues_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, int> claims_by_attempt_ ABSL_GUARDED_BY(mutex_);
  LeaseStats stats_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server::compile

#endif  // SERVER_COMPILE_LEASES_H_
