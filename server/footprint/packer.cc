#include "server/footprint/packer.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/pipeline/selector.h"
#include "server/footprint/outline.h"
#include "server/scheduler/pools.h"

namespace buildml::server {
namespace {

// A smaller value is stored as it is.
constexpr size_t kLeastPacked = 512;
// No better base is sought for a delta of this size.
constexpr int64_t kSmallDelta = 384;
// Several, for a matrix whose cells alternate between large values.
constexpr size_t kBasesForName = 4;

}  // namespace

Bytes Packer::Series::memory() const {
  constexpr size_t kOverhead = 256;
  size_t size = kOverhead;
  for (const auto& base : bases) size += base->bytes.size() + base->part->compressed.size();
  return Bytes(static_cast<int64_t>(size));
}

Packed Packer::Pack(const v1::Run& run, absl::string_view kind, absl::string_view name,
                    std::string bytes) {
  if (bytes.size() < kLeastPacked) return {.bytes = std::move(bytes)};
  const std::string kind_key =
      Sha256Hex(absl::StrCat(run.repository(), IsForkScope(run.scope()) ? "\nfork\n" : "\n", kind));
  const std::string name_key = Sha256Hex(absl::StrCat(kind_key, run.pipeline(), "\n", name));
  Bases candidates;
  int64_t waste = 0;
  {
    const absl::MutexLock lock(&mutex_);
    const Series& named = Use(name_key);
    candidates = named.bases;
    waste = named.waste;
    for (const auto& base : Use(kind_key).bases) {
      if (!absl::c_linear_search(candidates, base)) candidates.push_back(base);
    }
  }

  Packed packed;
  std::shared_ptr<const Base> best;
  for (const auto& base : candidates) {
    std::string delta = MakeDelta(bytes, base->bytes);
    if (best != nullptr && delta.size() >= packed.bytes.size()) continue;
    best = base;
    packed.bytes = std::move(delta);
    if (std::ssize(packed.bytes) <= kSmallDelta) break;
  }
  // A new base is made once the large deltas have cost as much as it would. That stores at most
  // about twice what the best choice would have.
  waste += std::max<int64_t>(std::ssize(packed.bytes) - kSmallDelta, 0);
  if (best == nullptr ||
      waste >= std::min<int64_t>(std::ssize(best->part->compressed), std::ssize(bytes))) {
    // zstd ignores a base that is in the same memory as its input.
    packed.bytes = MakeDelta(std::string(bytes), bytes);
    packed.has_new_base = true;
    std::shared_ptr<const SharedPart> part = SharedPart::Of(bytes);
    bytes.shrink_to_fit();
    best = std::make_shared<const Base>(Base{std::move(bytes), std::move(part)});
    waste = 0;
  }
  packed.base = best->part;

  const absl::MutexLock lock(&mutex_);
  Remember(kind_key, best, 1);
  Remember(name_key, best, kBasesForName);
  series_.front().waste = waste;
  while (memory_ > room_ && series_.size() > 1) {
    memory_ -= series_.back().memory();
    by_key_.erase(series_.back().key);
    series_.pop_back();
  }
  return packed;
}

PackedPlan Packer::PackPlan(const v1::Run& run, records::ExecutionPlan plan) {
  records::ExecutionPlan detail;
  detail.mutable_spec()->Swap(plan.mutable_spec());
  detail.mutable_parts()->Swap(plan.mutable_parts());
  plan.set_spec_bytes(static_cast<int64_t>(detail.spec().ByteSizeLong()));
  Packed packed = Pack(run, "job", pipeline::PlainName(plan.job()), SerializeInOrder(detail));

  const v1::JobSpec spec = OutlineOf(std::move(*detail.mutable_spec()));
  const std::string bytes = SerializeInOrder(spec);
  const std::shared_ptr<const Outline> outline = outlines_.Get(Sha256Hex(bytes), [&] {
    Outline made = {.spec = spec, .part = SharedPart::Of(bytes)};
    made.memory = MemoryOfOutline(made.spec) + Bytes(std::ssize(made.part->compressed));
    return made;
  });
  const records::ExecutionPlan head = HeadOf(std::move(plan));
  return {.outlined = JoinOutline(head, {outline, &outline->spec}),
          .head = head.SerializeAsString(),
          .outline = outline->part,
          .outline_memory = outline->memory,
          .detail = std::move(packed)};
}

Packer::Series& Packer::Use(const std::string& key) {
  const auto [entry, is_new] = by_key_.try_emplace(key);
  if (is_new) {
    entry->second = series_.insert(series_.begin(), {.key = key});
    memory_ += series_.front().memory();
  } else {
    series_.splice(series_.begin(), series_, entry->second);
  }
  return series_.front();
}

void Packer::Remember(const std::string& key, const std::shared_ptr<const Base>& base,
                      size_t most) {
  Series& series = Use(key);
  memory_ -= series.memory();
  std::erase(series.bases, base);
  series.bases.insert(series.bases.begin(), base);
  while (series.bases.size() > most || (series.bases.size() > 1 && series.memory() > room_)) {
    series.bases.pop_back();
  }
  memory_ += series.memory();
}

}  // namespace buildml::server
