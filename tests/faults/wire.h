// One stream between an agent and the server.

#ifndef TESTS_FAULTS_WIRE_H_
#define TESTS_FAULTS_WIRE_H_

#include <functional>
#include <memory>

#include "server/agents/stream_table.h"
#include "tests/faults/standby.h"
#include "tests/faults/world.h"

namespace buildml::faults {

// As on a gRPC stream, each direction keeps its order, and once a message is lost so is every later
// one. Messages are delayed, and repeated as the protocol allows.
class Wire : public server::AgentStream, public std::enable_shared_from_this<Wire> {
 public:
  template <typename Message>
  struct End {
    std::function<void(const Message&)> receive;
    // Called once, when this end learns that the stream is over.
    std::function<void()> ended;
    bool open = true;
    // Nothing sent from now on reaches it before this.
    absl::Time busy_until;
  };

  explicit Wire(World& world) : world_(world) {}

  void Send(v1::AttachResponse message) override;
  void Close(const absl::Status& status) override;
  void SendToServer(v1::AttachRequest message);
  // The agent's process has gone, and its kernel says so.
  void HangUp();

  // Delays what is sent for a time, and loses nothing.
  void Clog(absl::Duration time);
  // Loses all that has not arrived. Each end finds out in its own time, as by a keep-alive.
  void Cut();

  // What the agent's end is told when the stream is over.
  absl::Status status() const { return cut_ ? absl::UnavailableError("cut") : status_; }

  // When set, the server's messages wait for its barrier.
  Standby* standby = nullptr;
  End<v1::AttachResponse> at_agent;
  End<v1::AttachRequest> at_server;

 private:
  void SendNow(v1::AttachResponse message);
  template <typename Message>
  void Carry(End<Message>& to, Message message);
  template <typename Message>
  void Finish(End<Message>& end, absl::Time time, bool even_if_cut);
  template <typename Message>
  absl::Time NextArrival(End<Message>& to);

  World& world_;
  bool cut_ = false;
  bool closed_ = false;
  absl::Status status_;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_WIRE_H_
