#include "common/http_server/connection_shares.h"

#include <algorithm>
#include <utility>

namespace buildml::server {

bool ConnectionShares::Enter(const std::string& network, Serve serve) {
  if (all_served_ < limits_.served && ServedOf(network) < limits_.served_per_network) {
    Begin(network, serve);
    return true;
  }
  if (all_waiting_ >= limits_.waiting) return false;
  std::deque<Serve>& line = waiting_[network];
  if (std::ssize(line) >= limits_.waiting_per_network) return false;
  line.push_back(std::move(serve));
  ++all_waiting_;
  return true;
}

void ConnectionShares::Leave(const std::string& network) {
  --all_served_;
  if (--served_[network] == 0) served_.erase(network);
  const auto next = std::ranges::min_element(
      waiting_, {}, [this](const auto& line) { return ServedOf(line.first); });
  if (next == waiting_.end() || ServedOf(next->first) >= limits_.served_per_network) return;
  Begin(next->first, next->second.front());
  next->second.pop_front();
  --all_waiting_;
  if (next->second.empty()) waiting_.erase(next);
}

void ConnectionShares::Begin(const std::string& network, const Serve& serve) {
  ++all_served_;
  ++served_[network];
  serve();
}

int ConnectionShares::ServedOf(const std::string& network) const {
  const auto found = served_.find(network);
  return found == served_.end() ? 0 : found->second;
}

}  // namespace buildml::server
