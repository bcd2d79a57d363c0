#include "server/maintenance/quota_report.h"

#include "server/storage/db/quotas.h"

namespace buildml::server {

absl::StatusOr<std::map<OwnerId, v1::Quota>> ReportQuotas(Readers& readers, Loop& loop,
                                                          const std::optional<OwnerId>& only) {
  std::map<OwnerId, v1::Quota> quotas;
  RETURN_IF_ERROR(loop.Call([&](LoopContext& ctx) {
    for (const auto& [owner, account] : ctx.scheduler.quotas().accounts()) {
      if (only && owner != *only) continue;
      v1::QuotaUsage& usage = *quotas[owner].mutable_usage();
      usage.set_queued_jobs(account.queued_jobs);
      usage.set_millicpus(account.used[kComputeCpus]);
      usage.set_accelerators(account.used[kComputeDevices]);
    }
    return absl::OkStatus();
  }));
  ASSIGN_OR_RETURN(const OwnLimits own, readers.Get(ReadQuotas));
  if (only) {
    ASSIGN_OR_RETURN(const Bytes size, readers.Get(ReadStoredBytesOf, *only));
    quotas[*only].mutable_usage()->set_stored_bytes(size.count());
  } else {
    ASSIGN_OR_RETURN(const auto stored, readers.Get(ReadStoredBytes, Bytes()));
    for (const auto& [owner, size] : stored) {
      quotas[owner].mutable_usage()->set_stored_bytes(size.count());
    }
    for (const auto& [owner, limits] : own) quotas[owner].mutable_usage();
    for (const v1::OwnerKind kind : kOwnerKinds) quotas.try_emplace({kind, ""});
  }
  for (auto& [owner, quota] : quotas) {
    *quota.mutable_owner() = owner.ToProto();
    *quota.mutable_limits() = LimitsInForce(own, owner);
    const auto found = own.find(owner);
    *quota.mutable_own_limits() = found == own.end() ? v1::QuotaLimits() : found->second;
    if (owner.name.empty()) quota.clear_usage();
  }
  return quotas;
}

}  // namespace buildml::server
