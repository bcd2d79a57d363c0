#include "server/scheduler/quotas.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "server/scheduler/execution.h"
#include "server/scheduler/pools.h"

namespace buildml::server {
namespace {

// The queue of the largest benchmark is 140,000 jobs, all of one repository and token.
constexpr int64_t kDefaultQueuedJobs = 250'000;
constexpr int64_t kDefaultQueuedJobsOfForks = 50'000;
constexpr Bytes kDefaultStoredByForks = GiB(1024);

v1::QuotaLimits BuiltInLimits(v1::OwnerKind kind) {
  const bool is_forks = kind == v1::OWNER_KIND_FORKS;
  v1::QuotaLimits limits;
  limits.set_queued_jobs(is_forks ? kDefaultQueuedJobsOfForks : kDefaultQueuedJobs);
  limits.set_millicpus(kNoQuota);
  limits.set_accelerators(kNoQuota);
  limits.set_max_millicpus(kNoQuota);
  limits.set_max_accelerators(kNoQuota);
  limits.set_stored_bytes(is_forks ? kDefaultStoredByForks.count() : kNoQuota);
  return limits;
}

bool LimitsCompute(const v1::QuotaLimits& own) {
  return (own.has_millicpus() && own.millicpus() != kNoQuota) ||
         (own.has_accelerators() && own.accelerators() != kNoQuota) ||
         (own.has_max_millicpus() && own.max_millicpus() != kNoQuota) ||
         (own.has_max_accelerators() && own.max_accelerators() != kNoQuota);
}

bool IsPast(int64_t amount, int64_t limit) { return limit != kNoQuota && amount > limit; }

std::string DescribeCompute(size_t resource, int64_t amount) {
  if (resource == kComputeDevices) return Count(amount, "accelerator");
  return FormatMillicpus(amount) + (amount == 1000 ? " CPU" : " CPUs");
}

// Calls `visit` with each account of the execution, each resource that it wants, and the amount.
template <typename Visitor>
void ForEachCharge(const Execution& execution, Visitor visit) {
  const Compute wanted = ComputeOf(execution.spec().requirements());
  for (QuotaAccount* const account : execution.payers) {
    for (size_t resource = 0; account != nullptr && resource < wanted.size(); ++resource) {
      if (wanted[resource] > 0) visit(*account, resource, wanted[resource]);
    }
  }
}

std::string WhyOverfull(const QuotaAccount& account) {
  return absl::StrCat("the unfinished runs of ", account.owner.Describe(), " store ",
                      FormatBytes(account.overfull), ", over the quota of ",
                      FormatBytes(Bytes(account.limits.stored_bytes())),
                      "; wait for them to end or cancel some, keep fewer outputs, or have an admin "
                      "run ",
                      account.owner.CommandToSet("stored SIZE"));
}

}  // namespace

OwnerId OwnerId::OfScope(const std::string& repository, const std::string& scope) {
  return {IsForkScope(scope) ? v1::OWNER_KIND_FORKS : v1::OWNER_KIND_REPOSITORY, repository};
}

v1::QuotaOwner OwnerId::ToProto() const {
  v1::QuotaOwner owner;
  owner.set_kind(kind);
  owner.set_name(name);
  return owner;
}

std::string OwnerId::Describe() const {
  if (kind == v1::OWNER_KIND_TOKEN) return "the token " + name;
  return (kind == v1::OWNER_KIND_FORKS ? "the forks of " : "the repository ") + name;
}

std::string OwnerId::CommandToSet(absl::string_view flag) const {
  const char* word = kind == v1::OWNER_KIND_FORKS ? "forks" : "repo";
  if (kind == v1::OWNER_KIND_TOKEN) word = "token";
  return absl::StrCat("`buildctl-ml quota set ", word, " ", name, " --", flag, "`");
}

v1::QuotaLimits LimitsInForce(const OwnLimits& own, const OwnerId& owner) {
  v1::QuotaLimits limits = BuiltInLimits(owner.kind);
  for (const OwnerId& source : {OwnerId{owner.kind, ""}, owner}) {
    if (const auto found = own.find(source); found != own.end()) limits.MergeFrom(found->second);
  }
  return limits;
}

Compute ComputeOf(const v1::Requirements& asked) {
  return {asked.millicpus(), asked.accelerator().count()};
}

int64_t QuotaAccount::Share(size_t resource) const {
  return resource == kComputeCpus ? limits.millicpus() : limits.accelerators();
}

int64_t QuotaAccount::Cap(size_t resource) const {
  return resource == kComputeCpus ? limits.max_millicpus() : limits.max_accelerators();
}

Standing QuotaAccount::StandingOf(size_t resource, int64_t amount) const {
  if (amount == 0) return Standing::kWithinShare;
  const int64_t after = used[resource] + amount;
  if (IsPast(after, Cap(resource))) return Standing::kCapped;
  const bool borrows =
      IsPast(after, Share(resource)) && (used[resource] > 0 || Share(resource) == 0);
  return borrows ? Standing::kBorrows : Standing::kWithinShare;
}

void Quotas::Set(const OwnerId& owner, const v1::QuotaLimits& limits) {
  if (limits.ByteSizeLong() == 0) {
    own_limits_.erase(owner);
  } else {
    own_limits_[owner] = limits;
  }
  limits_compute_ =
      absl::c_any_of(own_limits_, [](const auto& entry) { return LimitsCompute(entry.second); });
  for (auto& [id, account] : accounts_) {
    if (id != owner && (id.kind != owner.kind || !owner.name.empty())) continue;
    account.limits = LimitsInForce(own_limits_, id);
    if (!IsPast(account.overfull.count(), account.limits.stored_bytes())) account.overfull = {};
  }
}

void Quotas::SetOverfull(const std::map<OwnerId, Bytes>& stored) {
  for (const OwnerId& owner : std::exchange(overfull_, {})) {
    if (const auto found = accounts_.find(owner); found != accounts_.end()) {
      found->second.overfull = {};
    }
  }
  for (const auto& [owner, size] : stored) {
    const auto found = accounts_.find(owner);
    if (found == accounts_.end() || !IsPast(size.count(), found->second.limits.stored_bytes())) {
      continue;
    }
    found->second.overfull = size;
    overfull_.insert(owner);
  }
}

void Quotas::OnRunEnded(const Payers& payers) {
  for (QuotaAccount* const account : payers) {
    if (account != nullptr) account->overfull = {};
  }
}

Payers Quotas::Open(const std::string& repository, const std::string& scope,
                    const std::string& token) {
  const auto open = [this](const OwnerId& owner) {
    const auto [entry, is_new] = accounts_.try_emplace(owner);
    if (is_new) entry->second = {.owner = owner, .limits = LimitsInForce(own_limits_, owner)};
    ++entry->second.users;
    return &entry->second;
  };
  return {open(OwnerId::OfScope(repository, scope)),
          token.empty() ? nullptr : open({v1::OWNER_KIND_TOKEN, token})};
}

void Quotas::Close(const Payers& payers) {
  for (QuotaAccount* const account : payers) {
    if (account != nullptr && --account->users == 0) accounts_.erase(OwnerId(account->owner));
  }
}

void Quotas::Charge(const Execution& execution, int sign) {
  ForEachCharge(execution, [sign](QuotaAccount& account, size_t resource, int64_t amount) {
    account.used[resource] += sign * amount;
  });
}

Standing Quotas::Judge(const Execution& queued) {
  Standing worst = Standing::kWithinShare;
  ForEachCharge(queued, [&worst](const QuotaAccount& account, size_t resource, int64_t amount) {
    worst = std::max(worst, account.StandingOf(resource, amount));
  });
  return worst;
}

bool Quotas::IsBorrowed(const Execution& running) {
  bool borrowed = false;
  ForEachCharge(running, [&borrowed](const QuotaAccount& account, size_t resource, int64_t amount) {
    const int64_t share = account.Share(resource);
    const int64_t used = account.used[resource];
    borrowed = borrowed || (IsPast(used, share) && (used > amount || share == 0));
  });
  return borrowed;
}

bool Quotas::IsLimited(const Execution& execution) {
  bool limited = false;
  ForEachCharge(execution, [&limited](const QuotaAccount& account, size_t resource, int64_t) {
    limited = limited || account.Share(resource) != kNoQuota || account.Cap(resource) != kNoQuota;
  });
  return limited;
}

bool Quotas::HasCpuCap(const Execution& execution) {
  return absl::c_any_of(execution.payers, [](const QuotaAccount* account) {
    return account != nullptr && account->Cap(kComputeCpus) != kNoQuota;
  });
}

std::string Quotas::WhyHeld(const Execution& queued) {
  Standing worst = Standing::kWithinShare;
  std::string why;
  ForEachCharge(queued, [&](const QuotaAccount& account, size_t resource, int64_t amount) {
    const Standing standing = account.StandingOf(resource, amount);
    if (standing <= worst) return;
    worst = standing;
    const bool capped = standing == Standing::kCapped;
    why = absl::StrCat(
        "it needs ", DescribeCompute(resource, amount), ", and with ",
        DescribeCompute(resource, account.used[resource]), " in use ", account.owner.Describe(),
        capped ? " would pass the cap of " : " would pass the share of ",
        DescribeCompute(resource, capped ? account.Cap(resource) : account.Share(resource)),
        capped ? "; it waits for the owner's own jobs to end"
               : "; it gets only room that no job within its share wants");
  });
  return why;
}

bool Quotas::IsTooLarge(const Execution& queued) {
  bool too_large = false;
  ForEachCharge(queued, [&too_large](const QuotaAccount& account, size_t resource, int64_t amount) {
    too_large = too_large || IsPast(amount, account.Cap(resource));
  });
  return too_large;
}

std::string Quotas::Refuse(const Execution& queued) {
  std::string why;
  ForEachCharge(queued, [&](const QuotaAccount& account, size_t resource, int64_t amount) {
    if (!why.empty() || !IsPast(amount, account.Cap(resource))) return;
    const bool is_cpus = resource == kComputeCpus;
    ++refusals_[{account.owner.kind, is_cpus ? "max_cpus" : "max_accelerators"}];
    why = absl::StrCat("the job needs ", DescribeCompute(resource, amount), ", and the quota of ",
                       account.owner.Describe(), " allows at most ",
                       DescribeCompute(resource, account.Cap(resource)),
                       "; ask for less in runs_on, or have an admin run ",
                       account.owner.CommandToSet(is_cpus ? "max-cpus N" : "max-accelerators N"));
  });
  for (const QuotaAccount* const account : queued.payers) {
    if (!why.empty() || account == nullptr || account->overfull == Bytes()) continue;
    ++refusals_[{account->owner.kind, "stored_bytes"}];
    why = WhyOverfull(*account);
  }
  return why;
}

bool Quotas::HasRoom(const Payers& payers, int64_t jobs) {
  return absl::c_all_of(payers, [jobs](const QuotaAccount* account) {
    return account == nullptr ||
           (account->overfull == Bytes() &&
            !IsPast(account->queued_jobs + jobs, account->limits.queued_jobs()));
  });
}

absl::Status Quotas::Admit(const Payers& payers, int64_t jobs,
                           const std::array<int64_t, 2>& freed) {
  for (const QuotaAccount* const account : payers) {
    if (account == nullptr || !IsPast(jobs, account->limits.queued_jobs())) continue;
    ++refusals_[{account->owner.kind, "queued_jobs"}];
    return absl::OutOfRangeError(absl::StrCat(
        "this would queue ", Count(jobs, "job"), ", and the quota of ", account->owner.Describe(),
        " allows ", account->limits.queued_jobs(), "; run fewer at once, or have an admin run ",
        account->owner.CommandToSet("queued-jobs N")));
  }
  for (size_t payer = 0; payer < payers.size(); ++payer) {
    const QuotaAccount* const account = payers[payer];
    if (account == nullptr) continue;
    if (account->overfull > Bytes()) {
      ++refusals_[{account->owner.kind, "stored_bytes"}];
      return absl::ResourceExhaustedError(WhyOverfull(*account));
    }
    if (jobs <= freed[payer] ||
        !IsPast(account->queued_jobs - freed[payer] + jobs, account->limits.queued_jobs())) {
      continue;
    }
    ++refusals_[{account->owner.kind, "queued_jobs"}];
    return absl::ResourceExhaustedError(
        absl::StrCat("the quota of ", account->owner.Describe(), " is ",
                     Count(account->limits.queued_jobs(), "queued job"), ", and with ",
                     account->queued_jobs, " queued there is no room for ", jobs,
                     " more; wait for some to start or cancel them, or have an admin run ",
                     account->owner.CommandToSet("queued-jobs N")));
  }
  return absl::OkStatus();
}

}  // namespace buildml::server
