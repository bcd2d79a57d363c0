#include "tests/faults/world.h"

#include <algorithm>

namespace buildml::faults {

void World::At(absl::Time time, std::function<void()> action) {
  actions_.emplace(std::max(now_, absl::ToUnixMillis(time)), std::move(action));
}

bool World::RunUntil(absl::Time end) {
  while (!actions_.empty() && violation_.empty()) {
    if (absl::FromUnixMillis(actions_.begin()->first) > end) return false;
    const auto next = actions_.extract(actions_.begin());
    now_ = next.key();
    next.mapped()();
  }
  return true;
}

}  // namespace buildml::faults
