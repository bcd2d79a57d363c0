#include "agent/cluster/logic/pod_table.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "agent/cluster/manifest/pod.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// How long the cluster takes no jobs after a Pod could not start for the operator's fault. A job's
// Pods that cost no retry then last it for about an hour.
constexpr absl::Duration kFirstClusterPause = absl::Seconds(30);
constexpr absl::Duration kLongestClusterPause = absl::Minutes(15);

}  // namespace

void PodTable::OnOrders(const v1::AttachResponse& orders, absl::Time now) {
  // A job often starts in the message that forgets the one before it, and wants its warm caches.
  for (const std::string& id : orders.forget()) {
    const auto entry = entries_.find(PodName(id));
    if (entry == entries_.end() || std::ranges::count(orders.stop(), id) != 0) continue;
    entry->second.attempt.ReleaseCaches();
  }
  for (const v1::Assignment& order : orders.start()) Start(order, now);
  for (const std::string& id : orders.stop()) {
    const auto entry = entries_.find(PodName(id));
    if (entry == entries_.end()) continue;
    entry->second.attempt.Stop();
    Settle(entry, now);
  }
  for (const std::string& id : orders.forget()) {
    std::erase_if(news_.reports, [&id](const auto& report) { return report.attempt_id() == id; });
    news_.forgotten.push_back(id);
    const auto entry = entries_.find(PodName(id));
    if (entry == entries_.end()) continue;
    entry->second.attempt.Forget();
    entry->second.reported.clear();
    Settle(entry, now);
  }
}

void PodTable::Start(const v1::Assignment& order, absl::Time now) {
  const std::string name = PodName(order.attempt_id());
  auto entry = entries_.find(name);
  if (entry != entries_.end()) {
    entry->second.attempt.OnOrderRepeated(order);
    return Settle(entry, now);
  }
  std::set<std::string> in_use;
  if (!order.spec().caches().empty() && !settings_.cache_volume.empty()) {
    for (const auto& [other_name, other] : entries_) {
      if (other.attempt.has_released_caches()) continue;
      for (const auto& [cache, copy] : other.attempt.caches()) in_use.insert(copy);
    }
  }
  PodAttempt attempt(order, ChooseCacheCopies(settings_, order.spec(), in_use));
  Settle(entries_.emplace(name, Entry{std::move(attempt), ++arrivals_, now}).first, now);
}

bool PodTable::OnPod(PodState pod, bool deleted, absl::Time now) {
  // Goes by the name, so that a Pod whose labels somebody has removed is not left behind.
  const std::string name = pod.name;
  auto entry = entries_.find(name);
  if (entry == entries_.end()) {
    if (deleted || pod.agent_name != agent_name_) return false;
    entry = entries_.emplace(name, Entry{PodAttempt(pod), ++arrivals_}).first;
  }
  PodAttempt& attempt = entry->second.attempt;
  const bool had_run = attempt.has_run();
  attempt.OnPod(std::move(pod), deleted, now);
  if (!had_run && attempt.has_run() && entry->second.order_time) {
    last_start_ = now;
    pause_end_ = absl::InfinitePast();
    pause_length_ = absl::ZeroDuration();
  }
  Settle(entry, now);
  return !lingering_.contains(name);
}

void PodTable::OnPodsListed(const std::set<std::string>& names, absl::Time now) {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    if (!names.contains(entry->first)) entry->second.attempt.OnUnlisted();
    Settle(entry++, now);
  }
}

void PodTable::OnNode(const std::string& name, bool is_ready) {
  if (is_ready) {
    ready_nodes_.insert(name);
  } else {
    ready_nodes_.erase(name);
  }
}

void PodTable::OnAnswer(const std::string& pod_name, const PodAnswer& answer, absl::Time now) {
  const auto entry = entries_.find(pod_name);
  entry->second.attempt.OnAnswer(answer, now);
  Settle(entry, now);
}

void PodTable::Advance(absl::Time now) {
  for (auto entry = entries_.begin(); entry != entries_.end();) Settle(entry++, now);
}

std::optional<PodCall> PodTable::NextCall(absl::Time now) {
  if (calls_.empty()) return std::nullopt;
  const auto [kind, arrival, name] = *calls_.begin();
  const auto entry = entries_.find(name);
  PodCall call = entry->second.attempt.Begin(kind);
  Settle(entry, now);
  return call;
}

PodTable::News PodTable::TakeNews() { return std::exchange(news_, {}); }

std::map<std::string, int> PodTable::CountStates() const {
  std::map<std::string, int> counts = {
      {"creating", 0}, {"pending", 0}, {"running", 0}, {"ending", 0}};
  for (const auto& [name, entry] : entries_) {
    const PodState* const pod = entry.attempt.pod();
    if (entry.attempt.is_forgotten() ||
        (pod != nullptr && (pod->has_ended || pod->is_terminating))) {
      ++counts["ending"];
    } else {
      ++counts[pod == nullptr ? "creating" : pod->job.has_started ? "running" : "pending"];
    }
  }
  return counts;
}

void PodTable::Pause(const std::string& cause, absl::Time now) {
  if (now < pause_end_) return;
  pause_length_ = std::clamp(pause_length_ * 2, kFirstClusterPause, kLongestClusterPause);
  pause_end_ = now + pause_length_;
  pause_cause_ = absl::StrCat("it takes no jobs for ", HumanDuration(pause_length_),
                              ", since its settings keep Pods from starting: ", cause);
  news_.warnings.push_back("the cluster is paused: " + pause_cause_);
  news_.has_paused = true;
}

void PodTable::Settle(Entries::iterator found, absl::Time now) {
  auto& [name, entry] = *found;
  PodAttempt& attempt = entry.attempt;
  const bool others_start = entry.order_time && last_start_ > *entry.order_time;
  if (attempt.Review(others_start, now) && entry.order_time) {
    Pause(attempt.Report().outcome().message(), now);
  }
  if (!attempt.is_forgotten()) {
    v1::AttemptReport report = attempt.Report();
    if (std::string bytes = report.SerializeAsString(); bytes != entry.reported) {
      entry.reported = std::move(bytes);
      news_.reports.push_back(std::move(report));
    }
  }

  const PodState* const pod = attempt.pod();
  const bool node_is_ready = pod != nullptr && ready_nodes_.contains(pod->node);
  const std::optional<PodCall::Kind> due = attempt.DueCall(node_is_ready, now);
  if (due != entry.queued) {
    if (entry.queued) calls_.erase({*entry.queued, entry.arrival, name});
    if (due) calls_.emplace(*due, entry.arrival, name);
    entry.queued = due;
  }

  if (!attempt.is_forgotten() || attempt.has_no_pod() || !attempt.IsOverdue(now)) {
    lingering_.erase(name);
  } else if (lingering_.insert(name).second) {
    news_.warnings.push_back(absl::StrCat(
        "the Pod ", name, " is still terminating past its grace period",
        node_is_ready || pod->node.empty() ? "; look at its finalizers and its node"
                                           : "; its node is not ready, so it is deleted by force"));
  }
  if (attempt.is_finished()) entries_.erase(found);
}

}  // namespace buildml::agent
