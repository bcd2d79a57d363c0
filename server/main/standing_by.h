// The life of a server with failover until it has the lease.

#ifndef SERVER_MAIN_STANDING_BY_H_
#define SERVER_MAIN_STANDING_BY_H_

#include <memory>
#include <string>
#include <vector>

#include "server/failover/standby.h"
#include "server/main/ports.h"

namespace buildml::server {

// Returns unless this is the first process of a PID namespace, as in a container, which the fence's
// signal cannot end. That one starts the program again as its child, passes signals on to it, and
// exits when it does.
void LeaveFirstProcess(const Service& service, const std::vector<std::string>& arguments);

// A standby with its HTTP port, which answers probes and scrapes. The gRPC port stays closed.
class StandbyServer {
 public:
  // Opens no port if the lease is to be had at once, as after a restart of its holder.
  static absl::StatusOr<std::unique_ptr<StandbyServer>> Start(const Service& service,
                                                              const ListenAddress& http_address,
                                                              const Settings& settings,
                                                              const Path& data_dir);

  failover::Standby& standby() { return *standby_; }
  // Whether the server has had to wait. The gRPC socket that a restart kept is then closed.
  bool has_port() const { return http_ != nullptr; }
  // Stops serving the port, and returns its socket.
  int HandOverPort();

 private:
  std::unique_ptr<failover::Standby> standby_;
  std::unique_ptr<HttpServer> http_;
};

}  // namespace buildml::server

#endif  // SERVER_MAIN_STANDING_BY_H_
