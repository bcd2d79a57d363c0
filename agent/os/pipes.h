// Pipes and local sockets, and waiting for input on several at once.

#ifndef AGENT_OS_PIPES_H_
#define AGENT_OS_PIPES_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/file.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// Makes a named pipe, in place of any that is there.
absl::Status MakeFifo(const Path& path, mode_t mode);
// Opens both ends of a named pipe. Neither reading nor writing blocks.
absl::StatusOr<Fd> OpenFifo(const Path& path);

// Two connected sockets that keep messages apart.
struct SocketPair {
  static absl::StatusOr<SocketPair> Create();
  Fd ours;
  Fd theirs;
};

// Reads the bytes that a non-blocking descriptor has ready, up to 64 KiB.
std::string ReadReady(int fd);

// Reads once into `buffer`, and returns the number of bytes: zero at the end of the stream, or -1
// with errno set.
int64_t ReadInto(int fd, std::span<char> buffer);

// Opens a pipe whose reading end does not block.
absl::StatusOr<Pipe> CreatePolledPipe();

// The state of each descriptor given to WaitForInput, by its position.
class Readiness {
 public:
  // Whether reading the descriptor would not block, because it has bytes or has ended.
  bool ready(size_t index) const { return events_[index] != 0; }
  // Whether every writer has closed the descriptor.
  bool hung_up(size_t index) const;
  // False if anything ended the wait early, even a signal that made no descriptor ready.
  bool timed_out() const { return timed_out_; }

 private:
  friend Readiness WaitForInput(const std::vector<int>& fds, absl::Duration timeout);

  std::vector<int> events_;
  bool timed_out_ = false;
};

// Waits until one of `fds` is ready, or for `timeout`. Negative descriptors are ignored.
Readiness WaitForInput(const std::vector<int>& fds, absl::Duration timeout);

}  // namespace buildml::agent

#endif  // AGENT_OS_PIPES_H_
