#include "common/http_server/connection_shares.h"

#include <algorithm>
#include <utility>

namespace buildml::server {

void ConnectionShares::Enter(const std::string& network, Serve serve, Refuse refuse) {
  if (all_served_ < limits_.served && ServedOf(network) < limits_.served_per_network) {
    Begin(network, serve);
    return;
  }
  std::deque<Waiter>& line = waiting_[network];
  line.push_back({std::move(serve), std::move(refuse)});
  if (++all_waiting_ > limits_.waiting || std::ssize(line) > limits_.waiting_per_network) {
    Shorten(network);
  }
}

bool ConnectionShares::IsPlaceWanted(const std::string& network) const {
  return waiting_.contains(network) || (all_served_ >= limits_.served && all_waiting_ > 0);
}

void ConnectionShares::Shorten(const std::string& newcomer) {
  const auto longest = std::ranges::max_element(waiting_, {}, [&newcomer](const auto& line) {
    return std::pair(line.second.size(), line.first == newcomer);
  });
  const Refuse refuse = std::move(longest->second.back().refuse);
  longest->second.pop_back();
  --all_waiting_;
  if (longest->second.empty()) waiting_.erase(longest);
  refuse();
}

void ConnectionShares::Leave(const std::string& network) {
  --all_served_;
  if (--served_[network] == 0) served_.erase(network);
  const auto next = std::ranges::min_element(
      waiting_, {}, [this](const auto& line) { return ServedOf(line.first); });
  if (next == waiting_.end() || ServedOf(next->first) >= limits_.served_per_network) return;
  Begin(next->first, next->second.front().serve);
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
