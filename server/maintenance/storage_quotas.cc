#include "server/maintenance/storage_quotas.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "common/base/log.h"
#include "common/base/text.h"
#include "server/storage/db/quotas.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kQuotaInterval = absl::Seconds(1);
// The pause between slices of long work, which leaves the loop to others.
constexpr absl::Duration kQuotaPause = absl::Milliseconds(20);
// How many executions are charged, read, or expired for one owner, at a time.
constexpr int64_t kQuotaSlice = 100;

// The smallest limit on stored bytes that any owner has.
Bytes LeastStorageQuota(const OwnLimits& own) {
  int64_t least = std::numeric_limits<int64_t>::max();
  const auto note = [&](const OwnerId& owner) {
    const int64_t limit = LimitsInForce(own, owner).stored_bytes();
    if (limit != kNoQuota) least = std::min(least, limit);
  };
  for (const v1::OwnerKind kind : kOwnerKinds) note({kind, ""});
  for (const auto& [owner, limits] : own) note(owner);
  return Bytes(least);
}

}  // namespace

void StorageQuotas::Start() {
  task_.Start(absl::ZeroDuration(), [this] {
    const absl::StatusOr<absl::Duration> wait = Enforce();
    // Nothing is removed during a backup, which is no fault.
    const bool is_new = std::exchange(last_error_, wait.status()) != wait.status();
    if (is_new && !wait.ok() && !absl::IsFailedPrecondition(wait.status()) && !task_.stopping()) {
      LogWarning("cannot apply the quotas of stored bytes: ", wait.status().message());
    }
    return wait.value_or(kQuotaInterval);
  });
}

absl::StatusOr<absl::Duration> StorageQuotas::Enforce() {
  // Until all executions are charged, the least recently used of an owner's are not known.
  ASSIGN_OR_RETURN(const bool has_uncharged, readers_.Get(HasUnchargedExecutions));
  if (has_uncharged) {
    RETURN_IF_ERROR(loop_.Call(
        [](LoopContext& ctx) { return ChargeOldExecutions(ctx.database, kQuotaSlice); }));
    return kQuotaPause;
  }
  ASSIGN_OR_RETURN(const OwnLimits own, readers_.Get(ReadQuotas));
  ASSIGN_OR_RETURN(const auto stored, readers_.Get(ReadStoredBytes, LeastStorageQuota(own)));
  std::map<OwnerId, Bytes> overfull;
  bool has_more = false;
  for (const auto& [owner, size] : stored) {
    const Bytes limit(LimitsInForce(own, owner).stored_bytes());
    if (limit.count() == kNoQuota || size <= limit) continue;
    ASSIGN_OR_RETURN(const Trimmed trimmed, Trim(owner, limit));
    if (trimmed.has_more) has_more = true;
    if (trimmed.live > limit) overfull[owner] = trimmed.live;
  }
  if (told_overfull_ || !overfull.empty()) {
    RETURN_IF_ERROR(loop_.Call([&overfull](LoopContext& ctx) {
      ctx.scheduler.SetOverfull(overfull);
      return absl::OkStatus();
    }));
    told_overfull_ = !overfull.empty();
  }
  return has_more ? kQuotaPause : kQuotaInterval;
}

absl::StatusOr<StorageQuotas::Trimmed> StorageQuotas::Trim(const OwnerId& owner, Bytes limit) {
  // The sum is read afresh, since trimming a repository takes from its tokens too.
  ASSIGN_OR_RETURN(const Bytes stored, readers_.Get(ReadStoredBytesOf, owner));
  Trimmed trimmed;
  Bytes freed;
  int64_t expired = 0;
  const auto goes_on = [&] { return stored - freed > limit && !trimmed.has_more; };
  for (Unused last; goes_on();) {
    ASSIGN_OR_RETURN(const std::vector<StorageCharge> charges,
                     readers_.Get(ListStorageCharges, owner, last, kQuotaSlice));
    if (charges.empty()) break;
    for (const StorageCharge& charge : charges) {
      if (!goes_on()) break;
      // An older result is spared for whoever takes it from the cache, but is not held against its
      // owner. Otherwise another token's run, or a fork's, could make the owner's jobs fail.
      if (charge.is_live && charge.has_live_starter) trimmed.live += charge.size;
      if (charge.is_live || charge.is_latest) continue;
      ASSIGN_OR_RETURN(const bool has_expired, retention_.ExpireOne(charge.execution));
      if (!has_expired) continue;
      freed += charge.size;
      trimmed.has_more = ++expired == kQuotaSlice || task_.stopping();
    }
    last = charges.back().execution;
  }
  if (expired > 0) {
    LogInfo("removed the files and logs of ", Count(expired, "build"), " of ", owner.Describe(),
            ", for its quota of ", FormatBytes(limit));
  }
  return trimmed;
}

}  // namespace buildml::server
