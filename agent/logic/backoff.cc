#include "agent/logic/backoff.h"

#include <algorithm>
#include <random>

namespace buildml::agent {

absl::Duration Backoff::Next(double chance) {
  constexpr absl::Duration kLongest = absl::Seconds(3);
  const absl::Duration pause = ceiling_ * ((1 + chance) / 2);
  ceiling_ = std::min(ceiling_ * 2, kLongest);
  return pause;
}

absl::Duration Backoff::Next() {
  std::random_device random;
  return Next(std::uniform_real_distribution<>()(random));
}

}  // namespace buildml::agent
