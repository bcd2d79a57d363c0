// The reports of the agent in a Pod.

#ifndef AGENT_CONNECTION_POD_REPORTER_H_
#define AGENT_CONNECTION_POD_REPORTER_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "agent/connection/report_queue.h"
#include "agent/setup/attempt_deps.h"

namespace buildml::agent {

// Posts the reports of a Pod's one attempt. It has no host to describe, since the cluster's
// controller does that. An outcome that comes of something which Kubernetes did is withheld: a
// drain and an eviction for the job's own use of disk look alike from here, and the controller can
// tell them apart. Thread-safe.
class PodReporter final : public Reporter {
 public:
  // `withheld` is called in place of posting such an outcome, with its message. `reports` must
  // outlive the reporter.
  PodReporter(ReportQueue& reports, std::function<void(const std::string&)> withheld)
      : reports_(reports), withheld_(std::move(withheld)) {}

  // Says that the job is about to be stopped for `why`, and not by the server.
  void SetInterrupted(const std::string& why);
  // Says that the server has ordered a stop, and so awaits the outcome.
  void SetStoppedByServer();
  // The phase of the last report, which is unspecified before the order has come.
  v1::AttemptPhase phase();

  v1::Host CurrentHost() override;
  void Report(const v1::AttemptReport& report) override;
  void Remember(const v1::AttemptReport& report) override;
  std::string WhyShuttingDown() override;
  // A Pod has nothing to probe. Kubernetes watches its node.
  std::optional<std::string> ProbeFor(const v1::Assignment&, const Interrupt&) override {
    return "";
  }
  void ClaimDevices(const std::vector<std::string>&) override {}
  void PulledImage() override {}
  void StoresChanged() override {}
  void SetLeftovers(const std::string&, const std::string&) override {}

 private:
  ReportQueue& reports_;
  const std::function<void(const std::string&)> withheld_;

  absl::Mutex mutex_;
  v1::AttemptPhase phase_ ABSL_GUARDED_BY(mutex_) = v1::ATTEMPT_PHASE_UNSPECIFIED;
  std::string interruption_ ABSL_GUARDED_BY(mutex_);
  bool stopped_by_server_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace buildml::agent

#endif  // AGENT_CONNECTION_POD_REPORTER_H_
