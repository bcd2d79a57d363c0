// Finding which address a gRPC connection came from, where gRPC does not say.

#ifndef SERVER_ACCESS_LIMITS_ADDRESS_LANES_H_
#define SERVER_ACCESS_LIMITS_ADDRESS_LANES_H_

#include <array>
#include <string>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace buildml::server {

// gRPC's check of a call's headers is not told the peer's address, but it can tell which of several
// acceptors was given the connection. Each acceptor is a lane. A lane is lent to one network at a
// time, until each connection sent down it has made its first call and so learnt its network.
// Thread-safe.
class AddressLanes {
 public:
  static constexpr size_t kCount = 32;
  // The network of the connections that came while every lane was lent.
  static constexpr char kUnknown[] = "an unidentified address";

  // The lane for a new connection from `network`.
  size_t Enter(const std::string& network, absl::Time now);
  // The network of a connection in that lane. Call it once for each, at its first call.
  std::string Leave(size_t lane);

 private:
  struct Lane {
    std::string network = kUnknown;
    int connections = 0;
    absl::Time last_entry = absl::InfinitePast();
  };

  absl::Mutex mutex_;
  // The first is never lent.
  std::array<Lane, kCount> lanes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server

#endif  // SERVER_ACCESS_LIMITS_ADDRESS_LANES_H_
