#include "server/footprint/run_memory.h"

#include <algorithm>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace buildml::server {
namespace {

// A run that is under way may grow further than a new one may be, since refusing it fails a job.
constexpr int kShareOfNewRun = 1;
constexpr int kShareOfLiveRun = 2;
// Owners that hold less than 1/64 of the budget have another 1/16 of it to themselves. It serves
// them when many large owners, or runs from before a restart, have taken all the rest.
constexpr int64_t kSmallOwnersInBudget = 64;
constexpr int64_t kReservesInBudget = 16;

Bytes ChargeFor(const RunSize& size, Bytes prepared) {
  return size.Reserved() + std::max(prepared - size.Allowance(), Bytes());
}

}  // namespace

RunAccount::~RunAccount() {
  const absl::MutexLock lock(&memory_.mutex_);
  memory_.SetCharge(*this, Bytes());
}

absl::Status RunAccount::Resize(const RunSize& size) {
  const absl::MutexLock lock(&memory_.mutex_);
  const absl::Status fits = memory_.Check(*this, ChargeFor(size, prepared_),
                                          charged_ == Bytes() ? kShareOfNewRun : kShareOfLiveRun);
  if (!fits.ok()) {
    return {fits.code(),
            absl::StrCat(fits.message(), "; the run's largest part is ", size.LargestPart())};
  }
  Set(size, prepared_);
  return absl::OkStatus();
}

absl::Status RunAccount::Charge(int job, const JobCost& cost) {
  const size_t outline = absl::Hash<std::string>()(cost.outline);
  const absl::MutexLock lock(&memory_.mutex_);
  if (job >= std::ssize(by_job_)) by_job_.resize(job + 1);
  const bool has_new_outline = !cost.outline.empty() && !outlines_.contains(outline);
  const Bytes stored = stored_ + cost.stored + (has_new_outline ? cost.outline_stored : Bytes());
  if (stored > memory_.limits_.stored_for_run) {
    ++memory_.refusals_;
    return absl::InvalidArgumentError(
        absl::StrCat("what differs between the run's jobs would take more than ",
                     FormatBytes(memory_.limits_.stored_for_run), " in the server's database"));
  }
  const Bytes prepared =
      prepared_ - by_job_[job] + cost.memory + (has_new_outline ? cost.outline_memory : Bytes());
  RETURN_IF_ERROR(memory_.Check(*this, ChargeFor(size_, prepared), kShareOfLiveRun));
  Set(size_, prepared);
  stored_ = stored;
  by_job_[job] = cost.memory;
  if (has_new_outline) outlines_.insert(outline);
  return absl::OkStatus();
}

void RunAccount::Add(Bytes taken) {
  const absl::MutexLock lock(&memory_.mutex_);
  Set(size_, prepared_ + taken);
}

void RunAccount::Set(const RunSize& size, Bytes prepared) {
  memory_.mutex_.AssertHeld();
  size_ = size;
  prepared_ = prepared;
  memory_.SetCharge(*this, ChargeFor(size, prepared));
}

absl::StatusOr<std::shared_ptr<RunAccount>> RunMemory::Admit(const std::string& owner,
                                                             const RunSize& size) {
  auto account = std::make_shared<RunAccount>(*this, owner);
  RETURN_IF_ERROR(account->Resize(size));
  return account;
}

void RunMemory::Keep(RunId id, std::shared_ptr<RunAccount> account) {
  // An account that this replaces is destroyed with the parameter, once the lock is released.
  const absl::MutexLock lock(&mutex_);
  kept_[id].swap(account);
}

void RunMemory::Restore(RunId id, const std::string& owner, const RunSize& size, Bytes outlines) {
  auto account = std::make_shared<RunAccount>(*this, owner);
  {
    const absl::MutexLock lock(&mutex_);
    account->Set(size, outlines);
    restored_ = std::max(restored_, reserved_);
  }
  Keep(id, std::move(account));
}

std::shared_ptr<RunAccount> RunMemory::Find(RunId id) const {
  const absl::MutexLock lock(&mutex_);
  const auto found = kept_.find(id);
  return found == kept_.end() ? nullptr : found->second;
}

void RunMemory::Close(RunId id) {
  decltype(kept_)::node_type closed;  // Destroyed once the lock is released.
  const absl::MutexLock lock(&mutex_);
  closed = kept_.extract(id);
}

void RunMemory::CloseAll() {
  decltype(kept_) closed;  // Destroyed once the lock is released.
  const absl::MutexLock lock(&mutex_);
  closed.swap(kept_);
  restored_ = Bytes();
}

Bytes RunMemory::reserved() const {
  const absl::MutexLock lock(&mutex_);
  return reserved_;
}

int64_t RunMemory::refusals() const {
  const absl::MutexLock lock(&mutex_);
  return refusals_;
}

absl::Status RunMemory::Check(const RunAccount& account, Bytes charge, int share) {
  const Bytes more = charge - account.charged_;
  if (more <= Bytes()) return absl::OkStatus();
  const int64_t budget = limits_.budget.count();
  if (const Bytes most(budget / 2); charge > most) {
    ++refusals_;
    return absl::InvalidArgumentError(absl::StrCat("the run would take ", FormatBytes(charge),
                                                   " of the server's memory, and one run may take ",
                                                   FormatBytes(most),
                                                   " (half of limits.run_memory)"));
  }
  const auto found = by_owner_.find(account.owner_);
  const Bytes held = found == by_owner_.end() ? Bytes() : found->second;
  const Bytes total = reserved_ + more;
  if ((held + more).count() <= share * (budget - total.count())) return absl::OkStatus();
  if (held + more <= Bytes(budget / kSmallOwnersInBudget) &&
      total <= std::max(limits_.budget, restored_) + Bytes(budget / kReservesInBudget)) {
    return absl::OkStatus();
  }
  ++refusals_;
  return absl::ResourceExhaustedError(absl::StrCat(
      "the server has no room for ", FormatBytes(more), " more of memory until some runs end: ",
      "those of ", account.owner_, " take ", FormatBytes(held), ", and all take ",
      FormatBytes(reserved_), " of ", FormatBytes(limits_.budget), " (limits.run_memory)"));
}

void RunMemory::SetCharge(RunAccount& account, Bytes charge) {
  const Bytes more = charge - std::exchange(account.charged_, charge);
  reserved_ += more;
  Bytes& owned = by_owner_[account.owner_];
  owned += more;
  if (owned == Bytes()) by_owner_.erase(account.owner_);
  if (reserved_ <= limits_.budget) restored_ = Bytes();
}

}  // namespace buildml::server
