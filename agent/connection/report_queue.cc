#include "agent/connection/report_queue.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <utility>

#include "common/api/message_sizes.h"

namespace buildml::agent {

void ReportQueue::Post(v1::AttachRequest news) {
  using google::protobuf::util::MessageDifferencer;
  for (v1::AttemptReport& report : *news.mutable_attempts()) {
    if (report.has_outcome()) FitOutcome(*report.mutable_outcome());
  }
  const absl::MutexLock lock(&mutex_);
  if (news.has_host() && !MessageDifferencer::Equals(news.host(), host_)) {
    *unsent_.mutable_host() = host_ = news.host();
  }
  if (news.has_inventory() &&
      news.inventory().SerializeAsString() != inventory_.SerializeAsString()) {
    *unsent_.mutable_inventory() = inventory_ = news.inventory();
  }
  if (news.listed_images() != 0) {
    unsent_.set_listed_images(news.listed_images());
    *unsent_.mutable_inventory() = inventory_;
  }
  if (news.has_load()) load_ = *unsent_.mutable_load() = news.load();
  if (news.has_probe_result()) *unsent_.mutable_probe_result() = news.probe_result();
  for (v1::AttemptReport& report : *news.mutable_attempts()) {
    const std::string id = report.attempt_id();
    attempts_[id] = {report, std::chrono::steady_clock::now()};
    unsent_attempts_[id] = std::move(report);
  }
  changed_.SignalAll();
}

void ReportQueue::Remember(const v1::AttemptReport& report) {
  const absl::MutexLock lock(&mutex_);
  attempts_[report.attempt_id()] = {report, std::chrono::steady_clock::now()};
}

void ReportQueue::Forget(const std::string& attempt_id) {
  const absl::MutexLock lock(&mutex_);
  attempts_.erase(attempt_id);
  unsent_attempts_.erase(attempt_id);
}

v1::AttachRequest ReportQueue::Open() {
  const absl::MutexLock lock(&mutex_);
  open_ = true;
  unsent_.Clear();
  unsent_attempts_.clear();
  v1::AttachRequest message;
  *message.mutable_host() = host_;
  *message.mutable_inventory() = inventory_;
  if (load_) *message.mutable_load() = *load_;
  Bytes size;
  for (const auto& [id, posted] : attempts_) {
    v1::AttemptReport& report = *message.add_attempts() = posted.report;
    if (size >= kFullMessage) {
      // The first message must name every attempt, but the rest of this report can follow.
      unsent_attempts_[id] = posted.report;
      report.set_phase(std::min(report.phase(), v1::ATTEMPT_PHASE_UPLOADING));
      report.clear_outcome();
      report.clear_steps();
    }
    size += SizeOf(report);
    if (!report.has_hold_time_left()) continue;
    const std::chrono::seconds waited =
        std::chrono::floor<std::chrono::seconds>(std::chrono::steady_clock::now() - posted.time);
    auto& left = *report.mutable_hold_time_left();
    left.set_seconds(std::max<int64_t>(left.seconds() - waited.count(), 0));
  }
  return message;
}

std::optional<v1::AttachRequest> ReportQueue::Next() {
  const absl::MutexLock lock(&mutex_);
  while (open_ && unsent_attempts_.empty() && unsent_.ByteSizeLong() == 0) changed_.Wait(&mutex_);
  if (!open_) return std::nullopt;
  v1::AttachRequest message = std::exchange(unsent_, {});
  for (Bytes size; size < kFullMessage && !unsent_attempts_.empty();) {
    auto next = unsent_attempts_.extract(unsent_attempts_.begin());
    size += SizeOf(next.mapped());
    *message.add_attempts() = std::move(next.mapped());
  }
  return message;
}

void ReportQueue::Close() {
  const absl::MutexLock lock(&mutex_);
  open_ = false;
  changed_.SignalAll();
}

}  // namespace buildml::agent
