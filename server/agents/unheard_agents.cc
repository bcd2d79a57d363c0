#include "server/agents/unheard_agents.h"

#include <algorithm>
#include <set>
#include <utility>

namespace buildml::server {

void UnheardAgents::OnGivenUp(const std::string& agent, const std::string& attempt_id) {
  const absl::MutexLock lock(&mutex_);
  absences_[agent].given_up.push_back(attempt_id);
}

void UnheardAgents::OnSilentStream(const std::string& agent, const std::string& peer) {
  const absl::MutexLock lock(&mutex_);
  if (const auto found = absences_.find(agent); found != absences_.end()) {
    Absence& absence = found->second;
    if (std::exchange(absence.peer, peer) != peer) absence.silent_streams = 0;
    ++absence.silent_streams;
  }
}

void UnheardAgents::Clear(const std::string& agent) {
  const absl::MutexLock lock(&mutex_);
  absences_.erase(agent);
}

std::optional<v1::AttachResponse> UnheardAgents::OrdersFor(const std::string& agent,
                                                           const std::string& peer) const {
  const absl::MutexLock lock(&mutex_);
  const auto found = absences_.find(agent);
  if (found == absences_.end() || found->second.peer != peer ||
      found->second.silent_streams < kSilentStreams) {
    return std::nullopt;
  }
  v1::AttachResponse orders;
  orders.mutable_forget()->Assign(found->second.given_up.begin(), found->second.given_up.end());
  return orders;
}

void DropForgottenAttempts(const v1::AttachResponse& orders, v1::AttachRequest& message) {
  const std::set<std::string> forgotten(orders.forget().begin(), orders.forget().end());
  const auto is_dropped = [&forgotten](const v1::AttemptReport& report) {
    return report.phase() != v1::ATTEMPT_PHASE_ENDED && forgotten.contains(report.attempt_id());
  };
  auto& reports = *message.mutable_attempts();
  reports.erase(std::remove_if(reports.begin(), reports.end(), is_dropped), reports.end());
}

}  // namespace buildml::server
