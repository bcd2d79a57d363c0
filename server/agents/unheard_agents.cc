#include "server/agents/unheard_agents.h"

namespace buildml::server {

void UnheardAgents::OnGivenUp(const std::string& agent, const std::string& attempt_id) {
  const absl::MutexLock lock(&mutex_);
  absences_[agent].given_up.push_back(attempt_id);
}

void UnheardAgents::OnSilentStream(const std::string& agent) {
  const absl::MutexLock lock(&mutex_);
  if (const auto found = absences_.find(agent); found != absences_.end()) {
    ++found->second.silent_streams;
  }
}

void UnheardAgents::Clear(const std::string& agent) {
  const absl::MutexLock lock(&mutex_);
  absences_.erase(agent);
}

std::optional<v1::AttachResponse> UnheardAgents::OrdersFor(const std::string& agent) const {
  const absl::MutexLock lock(&mutex_);
  const auto found = absences_.find(agent);
  if (found == absences_.end() || found->second.silent_streams < kSilentStreams) {
    return std::nullopt;
  }
  v1::AttachResponse orders;
  orders.mutable_forget()->Assign(found->second.given_up.begin(), found->second.given_up.end());
  return orders;
}

}  // namespace buildml::server
