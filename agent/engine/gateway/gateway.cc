#include "agent/engine/gateway/gateway.h"

#include <optional>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/engine/gateway/relay.h"
#include "agent/os/local_sockets.h"
#include "agent/os/own_process.h"
#include "agent/os/pipes.h"
#include "agent/os/processes.h"
#include "common/base/clock.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

// The longest wait for the engine's service to start, or for the engine to finish what it is
// making.
constexpr absl::Duration kEnginePatience = absl::Minutes(1);
constexpr absl::Duration kSocketPause = absl::Milliseconds(10);
// What the gateway's process sends once it listens. Any other message is an error's text.
constexpr absl::string_view kReady = "ready";

class GatewayProcess {
 public:
  explicit GatewayProcess(const GatewayPlan& plan) : plan_(plan) {}

  // Serves until `line` is closed. The process must then exit without destroying this object,
  // because detached threads use it.
  void Run(int line) {
    const absl::Status started = Start();
    if (WriteAll(line, started.ok() ? kReady : started.message()).ok() && started.ok()) Serve(line);
    listener_.Close();
    creations_.Close();
    creations_.WaitForNone(kEnginePatience);
    if (service_) {
      TerminateGroup(*service_);
      service_->Wait(absl::Seconds(2));
      service_.reset();
    }
  }

 private:
  absl::Status Start() {
    if (plan_.engine_service) RETURN_IF_ERROR(StartService(*plan_.engine_service));
    ASSIGN_OR_RETURN(listener_, ListenOnLocalSocket(plan_.socket));
    return absl::OkStatus();
  }

  absl::Status StartService(const Command& command) {
    ASSIGN_OR_RETURN(service_, Process::Start(command));
    const absl::Time deadline = SteadyNow() + kEnginePatience;
    while (!ConnectToLocalSocket(plan_.engine_socket).ok()) {
      if (service_->Wait(kSocketPause) || SteadyNow() > deadline) {
        return absl::UnavailableError(absl::StrCat(command.argv[0], "'s service did not start"));
      }
    }
    return absl::OkStatus();
  }

  void Serve(int line) {
    while (true) {
      const Readiness readiness = WaitForInput({line, listener_.get()}, absl::InfiniteDuration());
      if (readiness.ready(0)) return;
      if (!readiness.ready(1)) continue;
      Fd client = AcceptConnection(listener_.get());
      if (!client.valid()) {
        // The process is likely out of descriptors, so pause to let a connection end.
        absl::SleepFor(kSocketPause);
        continue;
      }
      std::thread([this, client = std::move(client)] {
        const absl::StatusOr<Fd> engine = ConnectToLocalSocket(plan_.engine_socket);
        if (engine.ok()) Relay(client.get(), engine->get(), plan_.rules, creations_);
      }).detach();
    }
  }

  const GatewayPlan& plan_;
  std::optional<Process> service_;
  Fd listener_;
  PendingCreations creations_;
};

}  // namespace

absl::StatusOr<Gateway> Gateway::Open(const GatewayPlan& plan) {
  ASSIGN_OR_RETURN(SocketPair line, SocketPair::Create());
  GatewayProcess process(plan);
  RETURN_IF_ERROR(ForkDetached("buildml-gateway", [&] {
    line.ours.Close();
    process.Run(line.theirs.get());
  }));
  line.theirs.Close();
  const std::string word = ReadReady(line.ours.get());
  if (word == kReady) return Gateway(std::move(line.ours));
  return absl::UnavailableError(word.empty() ? "the gateway's process ended" : word);
}

void Gateway::Close() {
  EndSending(line_.get());
  ReadReady(line_.get());
}

}  // namespace buildml::agent
