// Making sure that nothing a process has begun goes on once it has been killed.

#ifndef COMMON_BASE_CONTAINMENT_H_
#define COMMON_BASE_CONTAINMENT_H_

#include <sys/types.h>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace buildml {

// From now on, the programs that Run starts have a Tether, and the HTTP client's sockets drop their
// unsent bytes when they close. Thread-safe.
void ContainThisProcess();
bool IsContained();

// Has the kernel reset the connection when `socket` closes. It would otherwise go on sending for
// minutes, and deliver a dead process's request once a broken network is mended.
bool DropUnsentBytesAtClose(int socket);

// While this object lives, the kernel kills a process group as soon as this process ends or
// executes another program. Unlike PR_SET_PDEATHSIG it reaches grandchildren, does not depend on
// the thread that started the child, and works with posix_spawn.
class Tether {
 public:
  static absl::StatusOr<Tether> Tie(pid_t group);
  Tether() = default;
  Tether(Tether&&) = default;
  Tether& operator=(Tether&&) = delete;
  ~Tether();

 private:
  // The ends of a pipe. Whichever closes first makes the other send its owner a signal.
  Fd read_;
  Fd write_;
};

}  // namespace buildml

#endif  // COMMON_BASE_CONTAINMENT_H_
