#include "agent/os/local_sockets.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>

#include "agent/os/own_process.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

// While it lives, the sockets that this thread makes have the SELinux label of containers. A
// confined container may connect to a socket of its own type, and not to one of a service. It does
// nothing on a host without SELinux, or whose policy lacks that type.
class ContainerSocketLabel {
 public:
  ContainerSocketLabel() {
    if (!Exists("/sys/fs/selinux/enforce")) return;
    setting_ = Fd(open("/proc/thread-self/attr/sockcreate", O_WRONLY | O_CLOEXEC));
    // The level has no categories, so that of every container dominates it.
    Set("system_u:system_r:container_t:s0");
  }
  ContainerSocketLabel(const ContainerSocketLabel&) = delete;
  ContainerSocketLabel& operator=(const ContainerSocketLabel&) = delete;
  // The kernel takes an empty line to mean the default.
  ~ContainerSocketLabel() { Set("\n"); }

 private:
  void Set(absl::string_view label) const {
    if (!setting_.valid()) return;
    // The kernel refuses a write that is not at the start of the file.
    lseek(setting_.get(), 0, SEEK_SET);
    WriteAll(setting_.get(), label).IgnoreError();
  }

  Fd setting_;
};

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
  const ContainerSocketLabel label;
  ASSIGN_OR_RETURN(Fd listener, UnixSocket(path, bind));
  if (chmod(path.c_str(), 0666) == 0 && listen(listener.get(), SOMAXCONN) == 0) return listener;
  return ErrnoError("cannot listen on " + path.string());
}

absl::StatusOr<Fd> ListenInFolder(const Path& path) {
  // Binds through the folder's descriptor, since an address holds only 108 bytes.
  ASSIGN_OR_RETURN(const Fd folder, OpenFile(path.parent_path(), O_PATH | O_DIRECTORY));
  unlink(path.c_str());
  return ListenOnLocalSocket(OwnProcFolder() / "fd" / std::to_string(folder.get()) /
                             path.filename());
}

Fd AcceptConnection(int listener) { return Fd(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)); }

absl::StatusOr<Fd> ConnectToLocalSocket(const Path& path) { return UnixSocket(path, connect); }

std::optional<int> PeerProcessId(int socket) {
  ucred peer = {};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.pid == 0) {
    return std::nullopt;
  }
  return peer.pid;
}

std::string ReceiveBytes(int socket) {
  std::string bytes(size_t{64} << 10, '\0');
  bytes.resize(std::max<ssize_t>(TEMP_FAILURE_RETRY(read(socket, bytes.data(), bytes.size())), 0));
  return bytes;
}

void LimitWaits(int socket, absl::Duration timeout) {
  const timeval limit = absl::ToTimeval(timeout);
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(socket, SOL_SOCKET, option, &limit, sizeof limit);
  }
}

void SendReply(int socket, absl::string_view reply) {
  send(socket, reply.data(), reply.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

void EndSending(int socket) { shutdown(socket, SHUT_WR); }

void EndConnection(int socket) { shutdown(socket, SHUT_RDWR); }

}  // namespace buildml::agent
