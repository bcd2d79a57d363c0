#include "server/agents/stream_table.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "server/agents/order_sizes.h"
#include "server/scheduler/pod_names.h"

namespace buildml::server {
namespace {

// The most attempt reports in one message. Each takes time on the scheduler's thread, and no real
// host has so many.
constexpr int kMostReports = 10'000;

}  // namespace

absl::Status AgentStreamTable::OnMessage(SchedulerApi& scheduler, const Stream& stream,
                                         const v1::AttachRequest& message, absl::Time now) {
  if (message.attempts_size() > kMostReports) {
    return absl::InvalidArgumentError(
        absl::StrCat("a message may report on ", kMostReports, " attempts at most"));
  }
  if (const std::string* const name = NameOf(stream)) {
    scheduler.OnAgentMessage(*name, message, now);
    return absl::OkStatus();
  }
  if (!message.has_hello() || !(message.has_host() || IsPodStream(message.hello().name()))) {
    return absl::InvalidArgumentError("the stream's first message needs a hello and a host");
  }
  RETURN_IF_ERROR(scheduler.OnAttach(message, now));
  const std::string& name = message.hello().name();
  Drop(name, absl::AbortedError("a newer stream from this agent has replaced this one"));
  streams_[name] = stream;
  names_[stream.get()] = name;
  observer_(name, stream, true);
  return absl::OkStatus();
}

void AgentStreamTable::OnClosed(SchedulerApi& scheduler, const Stream& stream, absl::Time now) {
  const std::string* const found = NameOf(stream);
  if (found == nullptr) return;
  const std::string name = *found;
  Drop(name, absl::OkStatus());
  scheduler.OnDetach(name, now);
}

const std::string* AgentStreamTable::NameOf(const Stream& stream) const {
  const auto found = names_.find(stream.get());
  return found == names_.end() ? nullptr : &found->second;
}

AgentStreamTable::Failures AgentStreamTable::Deliver(Orders orders) {
  Failures failures;
  for (auto& [name, whole] : orders) {
    const auto found = streams_.find(name);
    if (found == streams_.end()) continue;
    FittedOrders fitted = FitOrders(std::move(whole));
    for (v1::AttachResponse& message : fitted.messages) found->second->Send(std::move(message));
    if (!fitted.failures.attempts().empty()) failures[name] = std::move(fitted.failures);
  }
  return failures;
}

void AgentStreamTable::Fail(SchedulerApi& scheduler, const Failures& failures,
                            absl::Time now) const {
  for (const auto& [name, reports] : failures) {
    if (IsAttached(name)) scheduler.OnAgentMessage(name, reports, now);
  }
}

void AgentStreamTable::CloseAll(const absl::Status& status) {
  while (!streams_.empty()) Drop(std::string(streams_.begin()->first), status);
}

void AgentStreamTable::Drop(const std::string& agent, const absl::Status& status) {
  const auto entry = streams_.extract(agent);
  if (entry.empty()) return;
  names_.erase(entry.mapped().get());
  entry.mapped()->Close(status);
  observer_(agent, entry.mapped(), false);
}

}  // namespace buildml::server
