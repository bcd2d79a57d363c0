// Quotas: the limits of each repository, of its forks and of each token, and what each is using.

#ifndef SERVER_SCHEDULER_QUOTAS_H_
#define SERVER_SCHEDULER_QUOTAS_H_

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "buildml/v1/quotas.pb.h"
#include "server/scheduler/types.h"

namespace buildml::server {

// The value of a field of v1::QuotaLimits that means no limit.
inline constexpr int64_t kNoQuota = -1;

inline constexpr std::array kOwnerKinds = {v1::OWNER_KIND_REPOSITORY, v1::OWNER_KIND_FORKS,
                                           v1::OWNER_KIND_TOKEN};

// Whose quota something counts against. An empty name stands for the kind's default.
struct OwnerId {
  static OwnerId Of(const v1::QuotaOwner& owner) { return {owner.kind(), owner.name()}; }
  // The repository or, for the scope of a fork, its forks.
  static OwnerId OfScope(const std::string& repository, const std::string& scope);
  v1::QuotaOwner ToProto() const;
  // As in "the repository vllm".
  std::string Describe() const;
  // The command that changes a limit, given its flag.
  std::string CommandToSet(absl::string_view flag) const;
  auto operator<=>(const OwnerId&) const = default;

  v1::OwnerKind kind = v1::OWNER_KIND_UNSPECIFIED;
  std::string name;
};

// The limits that were set for each owner.
using OwnLimits = std::map<OwnerId, v1::QuotaLimits>;

// The owner's own limits, over the default of its kind, over the built-in ones.
v1::QuotaLimits LimitsInForce(const OwnLimits& own, const OwnerId& owner);

// What starting a job would mean for its owners' quotas, from the best to the worst.
enum class Standing : uint8_t { kWithinShare, kBorrows, kCapped };

// The millicpus and the devices of a job or of an owner.
using Compute = std::array<int64_t, 2>;
inline constexpr size_t kComputeCpus = 0;
inline constexpr size_t kComputeDevices = 1;
Compute ComputeOf(const v1::Requirements& asked);

// An owner that has a live run or execution.
struct QuotaAccount {
  int64_t Share(size_t resource) const;
  int64_t Cap(size_t resource) const;
  // The standing of a job that wants `amount` of the resource. An owner that uses none borrows
  // nothing, unless its share is zero, so that a job which is larger than the share still runs.
  Standing StandingOf(size_t resource, int64_t amount) const;

  OwnerId owner;
  v1::QuotaLimits limits;
  // What its attempts have.
  Compute used = {};
  int64_t queued_jobs = 0;
  // What its unfinished runs store, if that alone is over its quota. Otherwise zero.
  Bytes overfull;
  // How many runs and executions point here.
  int64_t users = 0;
};

// The accounts that a run or an execution counts against: that of its repository or its forks, and
// that of its token. Either may be null.
using Payers = std::array<QuotaAccount*, 2>;
inline constexpr size_t kTokenPayer = 1;

// How many builds of an owner wait and would borrow, or wait at its cap.
struct HeldBuilds {
  int64_t borrowing = 0;
  int64_t capped = 0;
};

struct Execution;

// All counts are kept up to date as runs and attempts change, and none needs a scan.
class Quotas {
 public:
  // The kind of an owner, and the name of one of its limits.
  using Limit = std::pair<v1::OwnerKind, std::string>;

  const OwnLimits& own_limits() const { return own_limits_; }
  const std::map<OwnerId, QuotaAccount>& accounts() const { return accounts_; }
  // How many runs and jobs each limit has refused.
  const std::map<Limit, int64_t>& refusals() const { return refusals_; }
  // Whether any owner has a share or a cap.
  bool limits_compute() const { return limits_compute_; }

  // Replaces the owner's own limits.
  void Set(const OwnerId& owner, const v1::QuotaLimits& limits);
  // Replaces the list of owners whose unfinished runs store more than their quotas.
  void SetOverfull(const std::map<OwnerId, Bytes>& stored);
  // Notes that a run has ended, so that what it stores may now be removed.
  static void OnRunEnded(const Payers& payers);

  // The accounts stay valid until Close is called with them.
  Payers Open(const std::string& repository, const std::string& scope, const std::string& token);
  void Close(const Payers& payers);
  // `sign` is 1 when an attempt starts and -1 when it ends.
  static void Charge(const Execution& execution, int sign);

  // The standing of an execution that waits.
  static Standing Judge(const Execution& queued);
  // Whether an owner of the running execution is over a share, and has other attempts that use it.
  static bool IsBorrowed(const Execution& running);
  // Whether an owner of the execution has a share or a cap of something that it needs.
  static bool IsLimited(const Execution& execution);
  // Whether an owner of the execution has a cap on its CPUs.
  static bool HasCpuCap(const Execution& execution);
  // Why the execution would borrow or is capped. Empty if neither.
  static std::string WhyHeld(const Execution& queued);
  // Whether the execution asks for more than a cap, and so can never start.
  static bool IsTooLarge(const Execution& queued);
  // Why the execution is to fail and not start: it is too large, or an owner is overfull. Empty if
  // it may start; otherwise the refusal is counted.
  std::string Refuse(const Execution& queued);

  // Whether each payer has room in its queue for that many more jobs.
  static bool HasRoom(const Payers& payers, int64_t jobs);
  // Checks that a run may add `jobs` to the queue, if it also takes `freed` of each payer's out.
  // kOutOfRange if they could never fit, and kResourceExhausted if they do not now.
  absl::Status Admit(const Payers& payers, int64_t jobs, const std::array<int64_t, 2>& freed = {});

 private:
  OwnLimits own_limits_;
  std::map<OwnerId, QuotaAccount> accounts_;
  std::set<OwnerId> overfull_;
  std::map<Limit, int64_t> refusals_;
  bool limits_compute_ = false;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_QUOTAS_H_
