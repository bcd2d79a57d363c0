// The gRPC port's open connections, and which of them to close when there are too many.

#ifndef SERVER_ACCESS_LIMITS_CONNECTION_TABLE_H_
#define SERVER_ACCESS_LIMITS_CONNECTION_TABLE_H_

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/base/peer_address.h"
#include "server/access/limits/rate_limits.h"

namespace buildml::server {

// As many connections as leave descriptors for files and for the HTTP port.
size_t MostOpenConnections();

// A connection is anonymous until a call on it has had a valid token. Only anonymous ones are
// closed to make room, so a flood cuts off no agent or user.
//
// gRPC owns the descriptors, and does not say when it closes one. So the table knows each socket by
// its inode, and finds it closed when the descriptor names something else. Thread-safe, but Admit
// and Sweep belong to one thread. Times are on SteadyNow's clock.
class ConnectionTable {
 public:
  struct Bounds {
    size_t open = MostOpenConnections();
    size_t anonymous = 4096;
    // A token's further connections stay anonymous.
    size_t per_token = 4096;
    // The same for the credential of one Pod.
    size_t per_pod = 8;
  };

  ConnectionTable(const Bounds& bounds, RateLimits& limits) : bounds_(bounds), limits_(limits) {}

  // Adds a connection that was just accepted, for which another may be closed. False: the caller
  // must close this one.
  bool Admit(int fd, const PeerAddress& peer, absl::Time now);
  void OnSignedIn(const std::string& ip, int port, TokenId token, Role role = Role::kAgent);
  // Forgets the connections that have been closed, unless that was done less than `interval` ago.
  void Sweep(absl::Duration interval, absl::Time now);

 private:
  using Endpoint = std::pair<std::string, int>;

  struct Connection {
    ino_t inode = 0;
    PeerAddress peer;
    absl::Time accepted;
    std::optional<TokenId> token;
  };

  // The bound that leaves no room for another connection, if any.
  std::optional<Limit> Reached() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The anonymous connection to close for a new one from `network`, if any.
  std::optional<int> ChooseToClose(const std::string& network, absl::Time now) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RemoveFromAnonymous(int fd, const Connection& connection)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Forget(int fd) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Bounds bounds_;
  RateLimits& limits_;
  absl::Time last_sweep_ = absl::InfinitePast();

  absl::Mutex mutex_;
  absl::flat_hash_map<int, Connection> by_fd_ ABSL_GUARDED_BY(mutex_);
  // The descriptors of the anonymous connections: by peer, and by network from the oldest.
  absl::flat_hash_map<Endpoint, int> anonymous_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, std::set<std::pair<absl::Time, int>>> by_network_
      ABSL_GUARDED_BY(mutex_);
  size_t anonymous_count_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_map<TokenId, size_t> token_counts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server

#endif  // SERVER_ACCESS_LIMITS_CONNECTION_TABLE_H_
