#include "server/scheduler/borrowing.h"

#include "absl/algorithm/container.h"

namespace buildml::server {
namespace {

// As QuotaAccount::StandingOf, for an owner that uses `before`.
bool WouldBorrow(const QuotaAccount& account, size_t resource, int64_t before, int64_t amount) {
  const int64_t share = account.Share(resource);
  return amount > 0 && share != kNoQuota && before + amount > share && (before > 0 || share == 0);
}

}  // namespace

void Borrowing::Expect(const Execution& execution, int sign) {
  const Compute wanted = ComputeOf(execution.spec().requirements());
  for (const QuotaAccount* const account : execution.payers) {
    for (size_t resource = 0; account != nullptr && resource < wanted.size(); ++resource) {
      changes_[account][resource] += sign * wanted[resource];
    }
  }
}

int64_t Borrowing::ExpectedUse(const QuotaAccount& account, size_t resource) const {
  const auto found = changes_.find(&account);
  return account.used[resource] + (found == changes_.end() ? 0 : found->second[resource]);
}

bool Borrowing::FitsShares(const Execution& queued) const {
  const Compute wanted = ComputeOf(queued.spec().requirements());
  for (const QuotaAccount* const account : queued.payers) {
    for (size_t resource = 0; account != nullptr && resource < wanted.size(); ++resource) {
      const int64_t before = ExpectedUse(*account, resource);
      const int64_t cap = account->Cap(resource);
      if (WouldBorrow(*account, resource, before, wanted[resource]) ||
          (wanted[resource] > 0 && cap != kNoQuota && before + wanted[resource] > cap)) {
        return false;
      }
    }
  }
  return true;
}

bool Borrowing::IsBorrowedFrom(const Execution& urgent, const Execution& running) const {
  const Compute held = ComputeOf(running.spec().requirements());
  for (const QuotaAccount* const account : running.payers) {
    if (account == nullptr || absl::c_linear_search(urgent.payers, account)) continue;
    for (size_t resource = 0; resource < held.size(); ++resource) {
      const int64_t others = ExpectedUse(*account, resource) - held[resource];
      if (WouldBorrow(*account, resource, others, held[resource])) return true;
    }
  }
  return false;
}

}  // namespace buildml::server
