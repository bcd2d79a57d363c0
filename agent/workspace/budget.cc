#include "agent/workspace/budget.h"

#include <algorithm>
#include <utility>

namespace buildml::agent {

Bytes Budget::Trim(std::vector<Evictable> evictable, Bytes most,
                   const std::function<bool()>& short_of_room) {
  const std::map<std::string, Measured> before = std::exchange(measured_, {});
  Bytes total;
  for (const Evictable& entry : evictable) {
    const auto known = before.find(entry.name);
    const bool current =
        known != before.end() && (entry.in_use || known->second.last_use == entry.last_use);
    const Bytes size = current ? known->second.size : entry.measure();
    // An entry that is in use is changing, so its size is good only until that use ends.
    measured_[entry.name] = {entry.in_use ? absl::InfiniteFuture() : entry.last_use, size};
    total += size;
  }
  std::ranges::sort(evictable, {}, &Evictable::last_use);
  Bytes dropped;
  for (const Evictable& entry : evictable) {
    if (total - dropped <= most && !short_of_room()) break;
    if (!entry.in_use && entry.drop()) dropped += measured_[entry.name].size;
  }
  return dropped;
}

}  // namespace buildml::agent
