#include "agent/os/socket_server.h"

#include <fcntl.h>
#include <poll.h>

#include <system_error>

#include "absl/strings/str_cat.h"
#include "agent/os/files.h"
#include "agent/os/local_sockets.h"
#include "agent/os/own_process.h"
#include "agent/os/pipes.h"
#include "common/base/clock.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

// How often connections are checked for a hang-up or a deadline.
constexpr absl::Duration kClientCheckInterval = absl::Milliseconds(100);

}  // namespace

void SocketClient::SetDeadline(absl::Duration from_now) {
  const absl::MutexLock lock(&mutex_);
  deadline_ = SteadyNow() + from_now;
}

void SocketClient::Watch() {
  {
    const absl::MutexLock lock(&mutex_);
    if (SteadyNow() > deadline_) timed_out_ = true;
  }
  // With no event asked for, poll reports only a peer that has closed both directions.
  pollfd hang_up = {socket(), 0, 0};
  if (timed_out_ || poll(&hang_up, 1, 0) > 0) stop_.request_stop();
}

absl::StatusOr<std::unique_ptr<SocketServer>> SocketServer::Start(Options options) {
  ASSIGN_OR_RETURN(Fd listener, ListenInFolder(options.path));
  return std::make_unique<SocketServer>(std::move(options), std::move(listener));
}

SocketServer::SocketServer(Options options, Fd listener)
    : options_(std::move(options)), listener_(std::move(listener)), thread_([this] { Listen(); }) {}

SocketServer::~SocketServer() {
  ending_.Raise();
  thread_.join();
  for (SocketClient& client : clients_) {
    client.stop_.request_stop();
    EndConnection(client.socket());
  }
  for (SocketClient& client : clients_) client.thread_.join();
}

void SocketServer::Listen() {
  absl::Time next_check = SteadyNow();
  while (!ending_.raised()) {
    const absl::Duration timeout = clients_.empty() ? absl::Hours(1) : kClientCheckInterval;
    if (WaitForInput({listener_.get(), ending_.fd()}, timeout).ready(0)) Accept();
    if (SteadyNow() < next_check) continue;
    DropServed();
    for (SocketClient& client : clients_) client.Watch();
    next_check = SteadyNow() + kClientCheckInterval;
  }
}

void SocketServer::Accept() {
  Fd accepted = AcceptConnection(listener_.get());
  if (!accepted.valid()) {
    // The process is likely out of descriptors, so pause to let a connection end.
    ending_.Sleep(kClientCheckInterval);
    return;
  }
  if (clients_.size() >= options_.most_clients) DropServed();
  if (clients_.size() >= options_.most_clients) {
    SendReply(accepted.get(), options_.refusal);
    return;
  }
  SocketClient& client = clients_.emplace_back(std::move(accepted));
  try {
    client.thread_ = std::thread([this, &client] {
      options_.serve(client);
      client.served_ = true;
      EndConnection(client.socket());
    });
  } catch (const std::system_error&) {
    // The host is out of threads, which must cost the job this connection and not end the agent.
    clients_.pop_back();
  }
}

void SocketServer::DropServed() {
  clients_.remove_if([](SocketClient& client) {
    if (!client.served_) return false;
    client.thread_.join();
    return true;
  });
}

}  // namespace buildml::agent
