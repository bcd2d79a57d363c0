#include "common/base/containment.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <atomic>
#include <csignal>

#include "common/base/status.h"
#include "common/base/subprocess.h"

namespace buildml {
namespace {

std::atomic<bool> is_contained = false;

}  // namespace

void ContainThisProcess() { is_contained = true; }
bool IsContained() { return is_contained; }

bool DropUnsentBytesAtClose(int socket) {
  const linger at_once = {.l_onoff = 1, .l_linger = 0};
  return setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once) == 0;
}

absl::StatusOr<Tether> Tether::Tie(pid_t group) {
  ASSIGN_OR_RETURN(Pipe pipe, Pipe::Create());
  Tether tether;
  tether.read_ = std::move(pipe.read);
  tether.write_ = std::move(pipe.write);
  for (const int end : {tether.read_.get(), tether.write_.get()}) {
    if (fcntl(end, F_SETOWN, -group) != 0 || fcntl(end, F_SETSIG, SIGKILL) != 0 ||
        fcntl(end, F_SETFL, O_ASYNC) != 0) {
      return ErrnoError("cannot tie a child's life to this process's");
    }
  }
  return tether;
}

Tether::~Tether() {
  for (const int end : {read_.get(), write_.get()}) {
    if (end >= 0) fcntl(end, F_SETFL, 0);
  }
}

}  // namespace buildml
