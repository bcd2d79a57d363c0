#include "server/scheduler/least_sizes.h"

#include <algorithm>
#include <limits>

#include "absl/algorithm/container.h"

namespace buildml::server {
namespace {

constexpr size_t kMostLeastSizes = 6;
// Forgetting whose quota a size counts against is as bad as making it a tenth smaller.
constexpr double kLossOfPayer = 0.1;

// How much of a bound is lost by joining two sizes.
double LossOfJoining(const JobSize& a, const JobSize& b) {
  double loss = 0;
  for (size_t resource = 0; resource < JobSize::kResources; ++resource) {
    const auto [less, more] = std::minmax(a.amounts[resource], b.amounts[resource]);
    if (less != more) loss += static_cast<double>(more - less) / static_cast<double>(more);
  }
  for (size_t payer = 0; payer < a.payers.size(); ++payer) {
    if (a.payers[payer] != b.payers[payer]) loss += kLossOfPayer;
  }
  return loss;
}

}  // namespace

JobSize JobSize::Of(const v1::Requirements& asked, const Payers& payers) {
  return {
      {asked.millicpus(), asked.memory_bytes(), asked.disk_bytes(), asked.accelerator().count()},
      payers};
}

bool JobSize::IsWithin(const JobSize& other) const {
  for (size_t resource = 0; resource < kResources; ++resource) {
    if (amounts[resource] > other.amounts[resource]) return false;
  }
  for (size_t payer = 0; payer < payers.size(); ++payer) {
    if (payers[payer] != nullptr && payers[payer] != other.payers[payer]) return false;
  }
  return true;
}

void LeastSizes::Add(const JobSize& size) {
  if (absl::c_any_of(sizes_, [&size](const JobSize& kept) { return kept.IsWithin(size); })) return;
  sizes_.erase(std::remove_if(sizes_.begin(), sizes_.end(),
                              [&size](const JobSize& kept) { return size.IsWithin(kept); }),
               sizes_.end());
  sizes_.push_back(size);
  if (sizes_.size() > kMostLeastSizes) JoinMostAlike();
}

void LeastSizes::Add(const LeastSizes& others) {
  for (const JobSize& size : others.sizes_) Add(size);
}

bool LeastSizes::MayPass(SizeFilter filter) const { return absl::c_any_of(sizes_, filter); }

void LeastSizes::JoinMostAlike() {
  size_t first = 0;
  size_t second = 1;
  double least_loss = std::numeric_limits<double>::infinity();
  for (size_t a = 0; a < sizes_.size(); ++a) {
    for (size_t b = a + 1; b < sizes_.size(); ++b) {
      const double loss = LossOfJoining(sizes_[a], sizes_[b]);
      if (loss >= least_loss) continue;
      least_loss = loss;
      first = a;
      second = b;
    }
  }
  JobSize joined = sizes_[first];
  const JobSize& other = sizes_[second];
  for (size_t resource = 0; resource < JobSize::kResources; ++resource) {
    joined.amounts[resource] = std::min(joined.amounts[resource], other.amounts[resource]);
  }
  for (size_t payer = 0; payer < joined.payers.size(); ++payer) {
    if (joined.payers[payer] != other.payers[payer]) joined.payers[payer] = nullptr;
  }
  // The joined size is within both, so adding it takes them out.
  Add(joined);
}

}  // namespace buildml::server
