#include "agent/os/supervisor_pool.h"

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
#include <vector>

#include "agent/os/memory.h"
#include "agent/os/pipes.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kPoolIdleTime = absl::Minutes(1);
constexpr size_t kMostSpares = 32;
constexpr char kCannotLaunch[] = "cannot start the job's supervisor";
// Set for the forking process, so that it resolves all symbols once and no supervisor has to.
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

  // Receives one message into the text and `streams`. Returns the text's length, or zero when there
  // are no more messages.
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

struct Request {
  static std::optional<Request> Receive(int socket) {
    std::string path(PATH_MAX, '\0');
    Streams streams = {};
    path.resize(Envelope(path).Receive(socket, streams));
    if (path.empty()) return std::nullopt;
    return Request{std::move(path), Fd(streams[0]), Fd(streams[1])};
  }
  bool Send(int socket) { return Envelope(path).Send(socket, {in.get(), out.get()}); }

  std::string path;
  Fd in;
  Fd out;
};

// A supervisor's main loop: runs each job that arrives on `line`, and writes a byte back when it is
// fit for another.
[[noreturn]] void SuperviseEach(int line, std::span<char> room, const SupervisorWork& work) {
  setsid();
  std::signal(SIGCHLD, SIG_DFL);
  for (bool fit = true; fit;) {
    std::optional<Request> request = Request::Receive(line);
    if (!request) break;
    dup2(request->in.get(), STDIN_FILENO);
    dup2(request->out.get(), STDOUT_FILENO);
    request->in.Close();
    request->out.Close();
    request->path.copy(room.data(), room.size());
    prctl(PR_SET_NAME, "buildml-attempt");
    fit = work.supervise(request->path) && WriteAll(line, ".").ok();
    prctl(PR_SET_NAME, "buildml-spare");
    std::ranges::fill(room, ' ');
    // Closes the attempt's lock (standard input) before the agent's wake pipe (standard output),
    // because the agent checks the lock when the pipe closes.
    dup2(STDERR_FILENO, STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
  }
  _exit(0);
}

// The forking process's sockets to its supervisors. A spare supervisor exits when its socket is
// closed.
class Supervisors {
 public:
  Supervisors(std::span<char> room, const SupervisorWork& work) : room_(room), work_(work) {}

  void Assign(Request& request) {
    FindSpares();
    while (!spare_.empty()) {
      Fd line = std::move(spare_.back());
      spare_.pop_back();
      if (request.Send(line.get())) return busy_.push_back(std::move(line));
    }
    absl::StatusOr<Fd> line = Fork(request);
    if (line.ok() && request.Send(line->get())) return busy_.push_back(*std::move(line));
    const absl::Status why = line.ok() ? ErrnoError(kCannotLaunch) : line.status();
    work_.refuse(request.path, why);
  }

 private:
  void FindSpares() {
    std::vector<pollfd> lines;
    lines.reserve(busy_.size());
    for (const Fd& line : busy_) lines.push_back({line.get(), POLLIN, 0});
    if (poll(lines.data(), lines.size(), 0) <= 0) return;
    for (size_t i = 0; i < lines.size(); ++i) {
      if (lines[i].revents == 0) continue;
      Fd line = std::move(busy_[i]);
      if (!ReadReady(line.get()).empty() && spare_.size() < kMostSpares) {
        spare_.push_back(std::move(line));
      }
    }
    std::erase_if(busy_, [](const Fd& line) { return !line.valid(); });
  }

  absl::StatusOr<Fd> Fork(Request& request) {
    ASSIGN_OR_RETURN(SocketPair line, SocketPair::Create());
    const pid_t child = fork();
    if (child < 0) return ErrnoError(kCannotLaunch);
    if (child > 0) return std::move(line.ours);
    // The child drops its copies of these descriptors, whose peers must see them close with the
    // forking process.
    request = {};
    busy_.clear();
    line.ours.Close();
    dup2(STDERR_FILENO, STDIN_FILENO);
    SuperviseEach(line.theirs.get(), room_, work_);
  }

  const std::span<char> room_;
  const SupervisorWork& work_;
  std::vector<Fd> busy_;
  std::vector<Fd> spare_;
};

}  // namespace

absl::Status SupervisorPool::Launch(const Path& folder, int in, int out) {
  std::string path = folder;
  const absl::MutexLock lock(&mutex_);
  if (process_ && Envelope(path).Send(socket_.get(), {in, out})) return absl::OkStatus();
  Dismiss();
  RETURN_IF_ERROR(Start(folder));
  if (Envelope(path).Send(socket_.get(), {in, out})) return absl::OkStatus();
  return absl::UnavailableError(ErrnoError(kCannotLaunch).message());
}

absl::Status SupervisorPool::Start(const Path& folder) {
  ASSIGN_OR_RETURN(SocketPair line, SocketPair::Create());
  socket_ = std::move(line.ours);
  const std::string room(folder.native().size(), ' ');
  ASSIGN_OR_RETURN(process_,
                   Process::Start({.argv = {program_, "supervise", room}, .env = {{kBindNow, "1"}}},
                                  {.in = line.theirs.get()}));
  return absl::OkStatus();
}

void SupervisorPool::Dismiss() {
  socket_.Close();
  // A forking process that is slow to exit is left running, not killed, because it may still have
  // supervisors to start.
  if (process_ && !process_->Wait(absl::Seconds(1))) process_->Release();
  process_.reset();
}

int ServeLaunches(std::span<char> room, const SupervisorWork& work) {
  prctl(PR_SET_NAME, "buildml-launch");
  unsetenv(kBindNow);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_IGN);
  ShedMemory();
  Supervisors supervisors(room, work);
  while (true) {
    pollfd socket = {STDIN_FILENO, POLLIN, 0};
    // When idle, shuts the socket for reading: the agent's new messages fail, and those already
    // sent are still served.
    if (poll(&socket, 1, PollTimeout(kPoolIdleTime)) == 0) shutdown(STDIN_FILENO, SHUT_RD);
    std::optional<Request> request = Request::Receive(STDIN_FILENO);
    if (!request) return 0;
    supervisors.Assign(*request);
  }
}

}  // namespace buildml::agent
