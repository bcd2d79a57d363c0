// Passing a TCP port on to the same address in another network namespace.

#ifndef AGENT_OS_PORT_FORWARD_H_
#define AGENT_OS_PORT_FORWARD_H_

#include <netinet/in.h>

#include <string>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace buildml::agent {

class PortForward {
 public:
  // Listens on `address`, which is IPv4, in this process's network namespace.
  static absl::StatusOr<PortForward> Listen(const std::string& address, int port);

  // Starts threads that last as long as the process, and takes the listener. If the namespace at
  // `network` cannot be entered, that is printed and the port is closed.
  void ServeInBackground(const Path& network);

 private:
  Fd listener_;
  sockaddr_in address_ = {};
};

}  // namespace buildml::agent

#endif  // AGENT_OS_PORT_FORWARD_H_
