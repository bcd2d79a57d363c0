#include "server/repos/quota_commands.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "server/storage/db/quotas.h"
#include "server/storage/db/repos.h"
#include "server/storage/db/tokens.h"

namespace buildml::server {
namespace {

constexpr size_t kLongestOwnerName = 300;
// Far above any real limit, and far enough below the largest number that sums cannot overflow.
constexpr int64_t kLargestQuota = int64_t{1} << 56;

absl::Status CheckQuotaLimits(const v1::QuotaLimits& limits) {
  std::vector<const google::protobuf::FieldDescriptor*> given;
  v1::QuotaLimits::GetReflection()->ListFields(limits, &given);
  if (given.empty()) return absl::InvalidArgumentError("name at least one limit to set");
  for (const google::protobuf::FieldDescriptor* const field : given) {
    const int64_t value = v1::QuotaLimits::GetReflection()->GetInt64(limits, field);
    if (value >= kNoQuota && value <= kLargestQuota) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(field->name(), " must be from 0 to ", kLargestQuota, ", or -1 for no limit"));
  }
  return absl::OkStatus();
}

// Catches a mistyped name, whose quota would silently limit nobody.
absl::Status CheckOwnerExists(Database& database, const OwnerId& owner) {
  if (owner.name.empty()) return absl::OkStatus();
  if (owner.kind == v1::OWNER_KIND_TOKEN) {
    ASSIGN_OR_RETURN(const auto token, FindTokenByName(database, owner.name));
    if (token) return absl::OkStatus();
    return absl::NotFoundError("there is no token named " + Quote(owner.name));
  }
  // Unregistered working trees count as repositories under this prefix.
  if (owner.kind == v1::OWNER_KIND_REPOSITORY && owner.name.starts_with("local/")) {
    return absl::OkStatus();
  }
  return ReadRepo(database, owner.name).status();
}

v1::QuotaLimits OwnLimitsOf(const LoopContext& ctx, const OwnerId& owner) {
  const OwnLimits& own = ctx.scheduler.quotas().own_limits();
  const auto found = own.find(owner);
  return found == own.end() ? v1::QuotaLimits() : found->second;
}

absl::Status ReplaceQuota(LoopContext& ctx, const OwnerId& owner, v1::QuotaLimits limits) {
  limits.DiscardUnknownFields();
  RETURN_IF_ERROR(SaveQuota(ctx.database, owner, limits));
  ctx.scheduler.SetQuota(owner, limits);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<OwnerId> CheckQuotaOwner(const v1::QuotaOwner& owner) {
  if (!absl::c_linear_search(kOwnerKinds, owner.kind())) {
    return absl::InvalidArgumentError("a quota's owner is a repository, its forks or a token");
  }
  if (owner.name().size() > kLongestOwnerName || Printable(owner.name()) != owner.name()) {
    return absl::InvalidArgumentError(Quote(owner.name()) + " cannot name a repository or a token");
  }
  return OwnerId::Of(owner);
}

absl::Status SetQuota(Loop& loop, const v1::SetQuotaRequest& request) {
  ASSIGN_OR_RETURN(const OwnerId owner, CheckQuotaOwner(request.owner()));
  RETURN_IF_ERROR(CheckQuotaLimits(request.limits()));
  return loop.Call([&](LoopContext& ctx) -> absl::Status {
    RETURN_IF_ERROR(CheckOwnerExists(ctx.database, owner));
    v1::QuotaLimits limits = OwnLimitsOf(ctx, owner);
    limits.MergeFrom(request.limits());
    return ReplaceQuota(ctx, owner, std::move(limits));
  });
}

absl::Status ClearQuota(Loop& loop, const v1::ClearQuotaRequest& request) {
  ASSIGN_OR_RETURN(const OwnerId owner, CheckQuotaOwner(request.owner()));
  return loop.Call([&](LoopContext& ctx) -> absl::Status {
    v1::QuotaLimits limits = OwnLimitsOf(ctx, owner);
    const bool had_limits = limits.ByteSizeLong() > 0;
    if (request.fields().empty()) limits.Clear();
    for (const std::string& name : request.fields()) {
      const auto* const field = v1::QuotaLimits::descriptor()->FindFieldByName(name);
      if (field == nullptr) return absl::InvalidArgumentError(Quote(name) + " is not a limit");
      v1::QuotaLimits::GetReflection()->ClearField(&limits, field);
    }
    if (had_limits) return ReplaceQuota(ctx, owner, std::move(limits));
    return absl::NotFoundError(owner.name.empty() ? "that default has not been changed"
                                                  : "no limit is set for " + owner.Describe());
  });
}

}  // namespace buildml::server
