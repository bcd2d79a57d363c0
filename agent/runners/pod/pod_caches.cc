#include "agent/runners/pod/pod_caches.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/api/pod_contract.h"

namespace buildml::agent {

absl::StatusOr<NamedCaches::Copy> PodCaches::Acquire(const v1::JobSpec& spec,
                                                     const v1::HostCache& cache,
                                                     const Cancelled& cancelled) {
  const auto index = std::ranges::count_if(
      spec.caches(), [&cache](const auto& other) { return other.first < cache.name(); });
  if (volume_.copies.empty()) {
    return NamedCaches::Copy{shared_ / "caches" / absl::StrCat(index), NamedCaches::Origin::kEmpty};
  }
  if (volume_.copies.size() != spec.caches().size()) {
    return absl::InternalError(
        absl::StrCat(pod_contract::kCacheCopiesFlag, " does not match the job's caches"));
  }
  return copies_.Acquire(cache, volume_.copies[index], cancelled);
}

void PodCaches::StartSweep() {
  if (volume_.copies.empty()) return;
  sweeper_ = std::jthread([this](const std::stop_token& stop) {
    copies_.Sweep(volume_.retention, [&stop] { return stop.stop_requested(); });
  });
}

}  // namespace buildml::agent
