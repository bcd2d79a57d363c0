#include "server/access/limits/address_lanes.h"

#include <algorithm>

namespace buildml::server {
namespace {

// By then gRPC has closed, as idle, any connection that has made no call.
constexpr absl::Duration kLongestStayInLane = absl::Minutes(2);

}  // namespace

size_t AddressLanes::Enter(const std::string& network, absl::Time now) {
  const absl::MutexLock lock(&mutex_);
  size_t chosen = 0;
  for (size_t index = 1; index < kCount; ++index) {
    Lane& lane = lanes_.at(index);
    if (now - lane.last_entry > kLongestStayInLane) lane.connections = 0;
    if (lane.network == network) {
      chosen = index;
      break;
    }
    if (chosen == 0 && lane.connections == 0) chosen = index;
  }
  if (chosen == 0) return 0;
  Lane& lane = lanes_.at(chosen);
  lane = {.network = network, .connections = lane.connections + 1, .last_entry = now};
  return chosen;
}

std::string AddressLanes::Leave(size_t lane) {
  const absl::MutexLock lock(&mutex_);
  Lane& left = lanes_.at(lane);
  left.connections = std::max(left.connections - 1, 0);
  return left.network;
}

}  // namespace buildml::server
