#include "agent/runners/launcher.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "agent/runners/supervisor.h"
#include "common/api/terms.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kLauncherIdleTime = absl::Minutes(1);
// Symbols are looked up once, and not again in every supervisor.
constexpr char kBindNow[] = "LD_BIND_NOW";

using Streams = std::array<int, 2>;

// One message: a folder's path, and two descriptors.
class Envelope {
 public:
  explicit Envelope(std::string& text) : data_{text.data(), text.size()} {}
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  bool Send(int socket, const Streams& streams) {
    cmsghdr* const rights = CMSG_FIRSTHDR(&header_);
    rights->cmsg_len = CMSG_LEN(sizeof streams);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), streams.data(), sizeof streams);
    return TEMP_FAILURE_RETRY(sendmsg(socket, &header_, MSG_NOSIGNAL)) > 0;
  }

  // The length of the text; zero when there are no more messages.
  size_t Receive(int socket, Streams& streams) {
    const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &header_, 0));
    const cmsghdr* const rights = CMSG_FIRSTHDR(&header_);
    if (size <= 0 || rights == nullptr || rights->cmsg_len != CMSG_LEN(sizeof streams)) return 0;
    std::memcpy(streams.data(), CMSG_DATA(rights), sizeof streams);
    return size;
  }

 private:
  iovec data_;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Streams))> control_ = {};
  msghdr header_ = {.msg_iov = &data_,
                    .msg_iovlen = 1,
                    .msg_control = control_.data(),
                    .msg_controllen = control_.size()};
};

void ForkSupervisor(const std::string& path, Fd in, Fd out, std::span<char> room) {
  const AttemptFolder folder(path);
  const pid_t child = fork();
  if (child < 0) {
    const std::string why(ErrnoError("cannot start the job's supervisor").message());
    WriteRecord(folder.result(), Failure(v1::FAILURE_KIND_HOST_FAULT, why)).IgnoreError();
  }
  if (child != 0) return;
  setsid();
  std::signal(SIGCHLD, SIG_DFL);
  dup2(in.get(), STDIN_FILENO);
  dup2(out.get(), STDOUT_FILENO);
  in.Close();
  out.Close();
  path.copy(room.data(), room.size());
  const int status = Supervise(folder);
  // The agent need not wait for this process's memory to be taken apart. The lock goes first,
  // because the pipe's end is what makes the agent look at it.
  close(STDIN_FILENO);
  close(STDOUT_FILENO);
  _exit(status);
}

}  // namespace

absl::Status Launcher::Launch(const AttemptFolder& folder, int in, int out) {
  std::string path = folder.root();
  const std::lock_guard lock(mutex_);
  if (process_ && Envelope(path).Send(socket_.get(), {in, out})) return absl::OkStatus();
  Dismiss();
  RETURN_IF_ERROR(Start(folder));
  if (Envelope(path).Send(socket_.get(), {in, out})) return absl::OkStatus();
  return absl::UnavailableError(ErrnoError("cannot start the job's supervisor").message());
}

absl::Status Launcher::Start(const AttemptFolder& folder) {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return ErrnoError("cannot make a socket");
  }
  socket_ = Fd(ends[0]);
  const Fd theirs(ends[1]);
  const std::string room(folder.root().native().size(), ' ');
  ASSIGN_OR_RETURN(process_,
                   Process::Start({.argv = {program_, "supervise", room}, .env = {{kBindNow, "1"}}},
                                  {.in = theirs.get()}));
  return absl::OkStatus();
}

void Launcher::Dismiss() {
  socket_.Close();
  // It first starts the supervisors that it was sent, so it is never killed.
  if (process_ && !process_->Wait(absl::Seconds(1))) process_->Release();
  process_.reset();
}

int ServeLaunches(std::span<char> room) {
  prctl(PR_SET_NAME, "buildml-launch");
  unsetenv(kBindNow);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_IGN);
  std::string text(PATH_MAX, '\0');
  while (true) {
    pollfd socket = {STDIN_FILENO, POLLIN, 0};
    // From then on the agent's messages fail, and those that it has sent are still served.
    if (poll(&socket, 1, PollTimeout(kLauncherIdleTime)) == 0) shutdown(STDIN_FILENO, SHUT_RD);
    Streams streams = {};
    const size_t size = Envelope(text).Receive(STDIN_FILENO, streams);
    if (size == 0) return 0;
    ForkSupervisor(text.substr(0, size), Fd(streams[0]), Fd(streams[1]), room);
  }
}

}  // namespace buildml::agent
