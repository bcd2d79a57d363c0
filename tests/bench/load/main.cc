// Simulated agents, each with an identity and a connection of its own and room for one job.
//
// It prints "connected" when all are, and keeps every job running until a line comes on standard
// input. From then on each job ends as soon as it is assigned, until the given number have. It then
// prints the seconds that it took to be given as many new ones, and exits with its input.

#include <grpcpp/grpcpp.h>

#include <atomic>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <mutex>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/blocking_counter.h"
#include "absl/time/clock.h"
#include "buildml/v1/agent.grpc.pb.h"
#include "buildml/v1/tokens.grpc.pb.h"
#include "common/api/terms.h"
#include "common/base/digest.h"
#include "common/rpc/connection.h"

namespace buildml {
namespace {

constexpr int kMostAgents = 20'000;
constexpr int kJoiningThreads = 32;

[[noreturn]] void Quit(absl::string_view problem) {
  std::cerr << "buildml-load: " << problem << "\n";
  std::_Exit(1);
}

struct Progress {
  Progress(int agents, int placements) : to_connect(agents), to_place(placements) {}

  absl::BlockingCounter to_connect;
  absl::BlockingCounter to_place;
  // Zero until the measurement starts.
  std::atomic<int> endings_left = 0;
};

// It is never destroyed.
class SimulatedAgent : public grpc::ClientBidiReactor<v1::AttachRequest, v1::AttachResponse> {
 public:
  SimulatedAgent(std::string name, Progress& progress)
      : name_(std::move(name)), progress_(progress) {}

  void Connect(const rpc::Connection& joining) {
    const std::string secret = rpc::NewToken();
    v1::JoinRequest join;
    join.set_name(name_);
    join.set_instance_id(name_);
    join.set_secret_sha256(Sha256Hex(secret));
    v1::JoinResponse joined;
    const grpc::Status status =
        v1::TokenService::NewStub(joining.channel())
            ->Join(joining.NewContext(absl::Minutes(1)).get(), join, &joined);
    if (!status.ok()) Quit(status.error_message());

    grpc::ChannelArguments arguments;
    // Otherwise all the channels would share one connection.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    stub_ = v1::AgentService::NewStub(grpc::CreateCustomChannel(
        "ipv4:" + joining.address(), grpc::InsecureChannelCredentials(), arguments));
    context_.AddMetadata("authorization", "Bearer " + secret);
    stub_->async()->Attach(&context_, this);
    Send(Greeting());
    StartRead(&incoming_);
    StartCall();
  }

  // Ends its job, if it has one and more are to end.
  void EndJob() {
    v1::AttachRequest message;
    {
      const std::scoped_lock lock(mutex_);
      if (job_.empty() || progress_.endings_left <= 0) return;
      // Another agent may have taken the last one meanwhile.
      if (progress_.endings_left-- <= 0) return;
      has_ended_one_ = true;
      v1::AttemptReport& report = *message.add_attempts();
      report.set_attempt_id(std::exchange(job_, {}));
      report.set_phase(v1::ATTEMPT_PHASE_ENDED);
      report.mutable_outcome();
    }
    Send(std::move(message));
  }

 private:
  v1::AttachRequest Greeting() const {
    v1::AttachRequest message;
    message.mutable_hello()->set_name(name_);
    message.mutable_hello()->set_instance_id(name_);
    message.mutable_hello()->set_protocol_version(kProtocolVersion);
    message.mutable_inventory();
    v1::Host& host = *message.mutable_host();
    host.set_arch("x86_64");
    host.set_millicpus(1000);
    host.set_memory_bytes(GiB(8).count());
    host.set_allows_host_jobs(true);
    return message;
  }

  void Send(v1::AttachRequest message) {
    std::unique_lock lock(mutex_);
    const v1::AttachRequest& added = outgoing_.emplace_back(std::move(message));
    if (outgoing_.size() > 1) return;
    lock.unlock();
    StartWrite(&added);
  }

  void OnWriteDone(bool ok) override {
    std::unique_lock lock(mutex_);
    outgoing_.pop_front();
    if (!ok || outgoing_.empty()) return;
    const v1::AttachRequest& next = outgoing_.front();
    lock.unlock();
    StartWrite(&next);
  }

  void OnReadDone(bool ok) override {
    if (!ok) return;
    if (incoming_.has_welcome()) progress_.to_connect.DecrementCount();
    for (const v1::Assignment& assignment : incoming_.start()) {
      {
        const std::scoped_lock lock(mutex_);
        job_ = assignment.attempt_id();
        if (std::exchange(has_ended_one_, false)) progress_.to_place.DecrementCount();
      }
      EndJob();
    }
    StartRead(&incoming_);
  }

  void OnDone(const grpc::Status& status) override {
    Quit(absl::StrCat("the stream of ", name_, " ended: ", status.error_message()));
  }

  const std::string name_;
  Progress& progress_;
  std::unique_ptr<v1::AgentService::Stub> stub_;
  grpc::ClientContext context_;
  v1::AttachResponse incoming_;
  std::mutex mutex_;
  // The first is being written.
  std::deque<v1::AttachRequest> outgoing_;
  std::string job_;
  bool has_ended_one_ = false;
};

[[noreturn]] void Load(const rpc::Connection& joining, int count, int placements) {
  Progress progress(count, placements);
  std::deque<SimulatedAgent> agents;
  for (int number = 0; number < count; ++number) {
    agents.emplace_back(absl::StrCat("simulated-", number), progress);
  }
  std::atomic<int> next = 0;
  std::vector<std::jthread> threads(kJoiningThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int number = next++; number < count; number = next++) agents[number].Connect(joining);
    });
  }
  threads.clear();
  progress.to_connect.Wait();
  std::cout << std::unitbuf << "connected\n";

  if (std::string line; !std::getline(std::cin, line)) Quit("the input ended");
  const absl::Time start = absl::Now();
  progress.endings_left = placements;
  for (SimulatedAgent& agent : agents) agent.EndJob();
  progress.to_place.Wait();
  std::cout << absl::ToDoubleSeconds(absl::Now() - start) << "\n";
  // The streams are left open, so that closing them is not counted as the server's work.
  std::cin.get();
  std::_Exit(0);
}

}  // namespace
}  // namespace buildml

int main(int argc, char** argv) {
  int agents = 0;
  int placements = 0;
  if (argc != 5 || !absl::StartsWith(argv[1], "127.0.0.1:") ||
      !absl::SimpleAtoi(argv[3], &agents) || !absl::SimpleAtoi(argv[4], &placements) ||
      agents < 1 || agents > buildml::kMostAgents || placements < 1) {
    buildml::Quit("usage: buildml-load 127.0.0.1:PORT JOIN_TOKEN_FILE AGENTS PLACEMENTS");
  }
  const absl::StatusOr<std::string> token = buildml::rpc::ReadTokenFile(argv[2]);
  if (!token.ok()) buildml::Quit(token.status().message());
  const auto joining = buildml::rpc::Connection::Open(argv[1], *token);
  if (!joining.ok()) buildml::Quit(joining.status().message());
  buildml::Load(*joining, agents, placements);
}
