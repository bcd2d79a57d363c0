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
#include <vector>

#include "agent/runners/supervisor.h"
#include "agent/state/files.h"
#include "agent/state/memory.h"
#include "common/api/terms.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kLauncherIdleTime = absl::Minutes(1);
constexpr size_t kMostSpares = 32;
constexpr char kCannotLaunch[] = "cannot start the job's supervisor";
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

// A supervisor's life. A byte on `line` says that it is fit for another job.
[[noreturn]] void SuperviseEach(int line, std::span<char> room) {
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
    fit = Supervise(AttemptFolder(request->path)) && WriteAll(line, ".").ok();
    prctl(PR_SET_NAME, "buildml-spare");
    std::ranges::fill(room, ' ');
    // The lock goes first, because the pipe's end is what makes the agent look at it.
    dup2(STDERR_FILENO, STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
  }
  _exit(0);
}

// The launcher's sockets to its supervisors. One that is spare exits when its socket is closed.
class Supervisors {
 public:
  explicit Supervisors(std::span<char> room) : room_(room) {}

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
    WriteRecord(AttemptFolder(request.path).result(),
                Failure(v1::FAILURE_KIND_HOST_FAULT, std::string(why.message())))
        .IgnoreError();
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
    // Whoever is at the other end of each of these must see it close with the launcher.
    request = {};
    busy_.clear();
    line.ours.Close();
    dup2(STDERR_FILENO, STDIN_FILENO);
    SuperviseEach(line.theirs.get(), room_);
  }

  const std::span<char> room_;
  std::vector<Fd> busy_;
  std::vector<Fd> spare_;
};

}  // namespace

absl::Status Launcher::Launch(const AttemptFolder& folder, int in, int out) {
  std::string path = folder.root();
  const std::lock_guard lock(mutex_);
  if (process_ && Envelope(path).Send(socket_.get(), {in, out})) return absl::OkStatus();
  Dismiss();
  RETURN_IF_ERROR(Start(folder));
  if (Envelope(path).Send(socket_.get(), {in, out})) return absl::OkStatus();
  return absl::UnavailableError(ErrnoError(kCannotLaunch).message());
}

absl::Status Launcher::Start(const AttemptFolder& folder) {
  ASSIGN_OR_RETURN(SocketPair line, SocketPair::Create());
  socket_ = std::move(line.ours);
  const std::string room(folder.root().native().size(), ' ');
  ASSIGN_OR_RETURN(process_,
                   Process::Start({.argv = {program_, "supervise", room}, .env = {{kBindNow, "1"}}},
                                  {.in = line.theirs.get()}));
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
  ShedMemory();
  Supervisors supervisors(room);
  while (true) {
    pollfd socket = {STDIN_FILENO, POLLIN, 0};
    // From then on the agent's messages fail, and those that it has sent are still served.
    if (poll(&socket, 1, PollTimeout(kLauncherIdleTime)) == 0) shutdown(STDIN_FILENO, SHUT_RD);
    std::optional<Request> request = Request::Receive(STDIN_FILENO);
    if (!request) return 0;
    supervisors.Assign(*request);
  }
}

}  // namespace buildml::agent
