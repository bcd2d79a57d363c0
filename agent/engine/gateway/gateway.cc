#include "agent/engine/gateway/gateway.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <mutex>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/engine/gateway/relay.h"
#include "agent/os/files.h"
#include "agent/os/pipes.h"
#include "common/base/clock.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

// The longest wait for the engine's service to start, or for the engine to finish what it is
// making.
constexpr std::chrono::seconds kEnginePatience(60);
constexpr absl::Duration kSocketPause = absl::Milliseconds(10);
// What the gateway's process sends once it listens. Any other message is an error's text.
constexpr absl::string_view kReady = "ready";

// Makes a socket and calls `attach`, which is bind or connect, on it with `path`.
absl::StatusOr<Fd> UnixSocket(const Path& path, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.native().copy(address.sun_path, sizeof address.sun_path - 1);
  Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (attach(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return fd;
  return ErrnoError("cannot use the socket " + path.string());
}

class GatewayProcess {
 public:
  explicit GatewayProcess(const GatewayPlan& plan) : plan_(plan) {}

  // Serves until `line` is closed, and then exits. It never returns, because detached threads use
  // this object.
  [[noreturn]] void Run(int line) {
    prctl(PR_SET_NAME, "buildml-gateway");
    const absl::Status started = Start();
    if (WriteAll(line, started.ok() ? kReady : started.message()).ok() && started.ok()) Serve(line);
    listener_.Close();
    const std::unique_lock no_more(creating_, kEnginePatience);
    if (service_) {
      service_->SignalGroup(SIGTERM);
      service_->Wait(absl::Seconds(2));
      service_.reset();
    }
    _exit(0);
  }

 private:
  absl::Status Start() {
    if (plan_.engine_service) RETURN_IF_ERROR(StartService(*plan_.engine_service));
    ASSIGN_OR_RETURN(listener_, UnixSocket(plan_.socket, bind));
    if (chmod(plan_.socket.c_str(), 0666) != 0 || listen(listener_.get(), SOMAXCONN) != 0) {
      return ErrnoError("cannot listen on " + plan_.socket.string());
    }
    return absl::OkStatus();
  }

  absl::Status StartService(const Command& command) {
    ASSIGN_OR_RETURN(service_, Process::Start(command));
    const absl::Time deadline = SteadyNow() + absl::FromChrono(kEnginePatience);
    while (!UnixSocket(plan_.engine_socket, connect).ok()) {
      if (service_->Wait(kSocketPause) || SteadyNow() > deadline) {
        return absl::UnavailableError(absl::StrCat(command.argv[0], "'s service did not start"));
      }
    }
    return absl::OkStatus();
  }

  void Serve(int line) {
    while (true) {
      std::array<pollfd, 2> fds = {{{line, POLLIN, 0}, {listener_.get(), POLLIN, 0}}};
      if (poll(fds.data(), fds.size(), -1) <= 0) continue;
      if (fds[0].revents != 0) return;
      Fd client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (!client.valid()) {
        // The process is likely out of descriptors, so pause to let a connection end.
        absl::SleepFor(kSocketPause);
        continue;
      }
      std::thread([this, client = std::move(client)] {
        const absl::StatusOr<Fd> engine = UnixSocket(plan_.engine_socket, connect);
        if (engine.ok()) Relay(client.get(), engine->get(), plan_.rules, creating_);
      }).detach();
    }
  }

  const GatewayPlan& plan_;
  std::optional<Process> service_;
  Fd listener_;
  std::shared_timed_mutex creating_;
};

}  // namespace

absl::StatusOr<Gateway> Gateway::Open(const GatewayPlan& plan) {
  ASSIGN_OR_RETURN(SocketPair line, SocketPair::Create());
  auto& [ours, theirs] = line;
  const pid_t parent = fork();
  if (parent < 0) return ErrnoError("cannot start a process");
  if (parent == 0) {
    ours.Close();
    if (fork() == 0) GatewayProcess(plan).Run(theirs.get());
    _exit(0);
  }
  theirs.Close();
  waitpid(parent, nullptr, 0);
  const std::string word = ReadReady(ours.get());
  if (word == kReady) return Gateway(std::move(ours));
  return absl::UnavailableError(word.empty() ? "the gateway's process ended" : word);
}

void Gateway::Close() {
  shutdown(line_.get(), SHUT_WR);
  ReadReady(line_.get());
}

}  // namespace buildml::agent
