#include "agent/os/pipes.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace buildml::agent {

absl::Status MakeFifo(const Path& path, mode_t mode) {
  unlink(path.c_str());
  if (mkfifo(path.c_str(), mode) == 0 && chmod(path.c_str(), mode) == 0) return absl::OkStatus();
  return ErrnoError(absl::StrCat("cannot make ", path.string()));
}

absl::StatusOr<Fd> OpenFifo(const Path& path) { return OpenFile(path, O_RDWR | O_NONBLOCK); }

absl::StatusOr<SocketPair> SocketPair::Create() {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return ErrnoError("cannot make a socket");
  }
  return SocketPair{Fd(ends[0]), Fd(ends[1])};
}

std::string ReadReady(int fd) {
  std::array<char, size_t{64} << 10> buffer;
  const ssize_t got = read(fd, buffer.data(), buffer.size());
  return got > 0 ? std::string(buffer.data(), got) : std::string();
}

int64_t ReadInto(int fd, std::span<char> buffer) { return read(fd, buffer.data(), buffer.size()); }

absl::StatusOr<Pipe> CreatePolledPipe() {
  ASSIGN_OR_RETURN(Pipe pipe, Pipe::Create());
  if (fcntl(pipe.read.get(), F_SETFL, O_NONBLOCK) != 0) return ErrnoError("cannot make a pipe");
  return pipe;
}

bool Readiness::hung_up(size_t index) const { return (events_[index] & POLLHUP) != 0; }

Readiness WaitForInput(const std::vector<int>& fds, absl::Duration timeout) {
  std::vector<pollfd> watched;
  watched.reserve(fds.size());
  for (const int fd : fds) watched.push_back({fd, POLLIN, 0});
  Readiness readiness;
  readiness.timed_out_ = poll(watched.data(), watched.size(), PollTimeout(timeout)) == 0;
  readiness.events_.reserve(watched.size());
  for (const pollfd& entry : watched) readiness.events_.push_back(entry.revents);
  return readiness;
}

}  // namespace buildml::agent
