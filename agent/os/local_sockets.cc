#include "agent/os/local_sockets.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/status.h"

namespace buildml::agent {
namespace {

// Makes a socket and calls `attach`, which is bind or connect, on it with `path`.
absl::StatusOr<Fd> UnixSocket(const Path& path, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.native().copy(address.sun_path, sizeof address.sun_path - 1);
  Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (attach(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return fd;
  return ErrnoError("cannot use the socket " + path.string());
}

}  // namespace

absl::StatusOr<Fd> ListenOnLocalSocket(const Path& path) {
  ASSIGN_OR_RETURN(Fd listener, UnixSocket(path, bind));
  if (chmod(path.c_str(), 0666) == 0 && listen(listener.get(), SOMAXCONN) == 0) return listener;
  return ErrnoError("cannot listen on " + path.string());
}

Fd AcceptConnection(int listener) { return Fd(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)); }

absl::StatusOr<Fd> ConnectToLocalSocket(const Path& path) { return UnixSocket(path, connect); }

std::string ReceiveBytes(int socket) {
  std::string bytes(size_t{64} << 10, '\0');
  bytes.resize(std::max<ssize_t>(TEMP_FAILURE_RETRY(read(socket, bytes.data(), bytes.size())), 0));
  return bytes;
}

void EndSending(int socket) { shutdown(socket, SHUT_WR); }

void EndConnection(int socket) { shutdown(socket, SHUT_RDWR); }

}  // namespace buildml::agent
