#include "agent/connection/pod_reporter.h"

#include "agent/os/machine.h"

namespace buildml::agent {

void PodReporter::SetInterrupted(const std::string& why) {
  const absl::MutexLock lock(&mutex_);
  if (interruption_.empty()) interruption_ = why;
}

void PodReporter::SetStoppedByServer() {
  const absl::MutexLock lock(&mutex_);
  stopped_by_server_ = true;
}

v1::AttemptPhase PodReporter::phase() {
  const absl::MutexLock lock(&mutex_);
  return phase_;
}

v1::Host PodReporter::CurrentHost() {
  v1::Host host;
  host.set_memory_bytes(PhysicalMemory().count());
  return host;
}

void PodReporter::Report(const v1::AttemptReport& report) {
  absl::ReleasableMutexLock lock(&mutex_);
  const v1::FailureKind failure = report.outcome().failure();
  const bool is_withheld = failure == v1::FAILURE_KIND_AGENT_LOST ||
                           (failure == v1::FAILURE_KIND_CANCELLED && !stopped_by_server_);
  if (!is_withheld) phase_ = report.phase();
  lock.Release();
  if (is_withheld) return withheld_(report.outcome().message());
  v1::AttachRequest news;
  *news.add_attempts() = report;
  reports_.Post(std::move(news));
}

void PodReporter::Remember(const v1::AttemptReport& report) {
  reports_.Remember(report);
  const absl::MutexLock lock(&mutex_);
  phase_ = report.phase();
}

std::string PodReporter::WhyShuttingDown() {
  const absl::MutexLock lock(&mutex_);
  return interruption_;
}

}  // namespace buildml::agent
