#include "agent/workspace/budget.h"

#include <algorithm>
#include <utility>

namespace buildml::agent {

Bytes Budget::Trim(std::vector<Kept> stock, Bytes most,
                   const std::function<bool()>& short_of_room) {
  const std::map<std::string, Measured> before = std::exchange(measured_, {});
  Bytes total;
  for (const Kept& kept : stock) {
    const auto known = before.find(kept.name);
    const bool current =
        known != before.end() && (kept.in_use || known->second.last_use == kept.last_use);
    const Bytes size = current ? known->second.size : kept.measure();
    // What is in use is changing, so its size is good only until that ends.
    measured_[kept.name] = {kept.in_use ? absl::InfiniteFuture() : kept.last_use, size};
    total += size;
  }
  std::ranges::sort(stock, {}, &Kept::last_use);
  Bytes dropped;
  for (const Kept& kept : stock) {
    if (total - dropped <= most && !short_of_room()) break;
    if (!kept.in_use && kept.drop()) dropped += measured_[kept.name].size;
  }
  return dropped;
}

}  // namespace buildml::agent
