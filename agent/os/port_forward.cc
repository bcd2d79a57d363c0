#include "agent/os/port_forward.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <iostream>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

void CopyStream(int from, int to) {
  const int on = 1;
  setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  std::vector<char> buffer(size_t{1} << 17);
  while (true) {
    const ssize_t size = read(from, buffer.data(), buffer.size());
    if (size > 0 && WriteAll(to, {buffer.data(), static_cast<size_t>(size)}).ok()) continue;
    // After a failure, the copy in the other direction must end too.
    shutdown(to, size == 0 ? SHUT_WR : SHUT_RDWR);
    return;
  }
}

void PassOn(const Fd& client, const sockaddr_in& address) {
  const Fd server(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (connect(server.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return;
  }
  const std::jthread answers(CopyStream, server.get(), client.get());
  CopyStream(client.get(), server.get());
}

}  // namespace

absl::StatusOr<PortForward> PortForward::Listen(const std::string& address, int port) {
  PortForward forward;
  forward.address_.sin_family = AF_INET;
  forward.address_.sin_port = htons(static_cast<uint16_t>(port));
  forward.listener_ = Fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (inet_pton(AF_INET, address.c_str(), &forward.address_.sin_addr) != 1 ||
      bind(forward.listener_.get(), reinterpret_cast<const sockaddr*>(&forward.address_),
           sizeof forward.address_) != 0 ||
      listen(forward.listener_.get(), SOMAXCONN) != 0) {
    return ErrnoError(absl::StrCat("cannot listen on ", address, ":", port));
  }
  return forward;
}

void PortForward::ServeInBackground(const Path& network) {
  std::thread([listener = std::move(listener_), address = address_, network] {
    // Moves this thread to the other namespace, along with the sockets and threads that it makes
    // later. The listener stays where it was made.
    const Fd other = OpenFile(network, O_RDONLY).value_or(Fd());
    if (setns(other.get(), CLONE_NEWNET) != 0) {
      std::cerr << ErrnoError("cannot reach the host's loopback").message() << "\n";
      return;
    }
    while (true) {
      Fd client(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (client.valid()) {
        std::thread(PassOn, std::move(client), address).detach();
      } else {
        // The process is likely out of descriptors, so pause to let a connection end.
        absl::SleepFor(absl::Milliseconds(10));
      }
    }
  }).detach();
}

}  // namespace buildml::agent
