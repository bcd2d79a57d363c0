#include "server/scheduler/walk.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"

namespace buildml::server {
namespace {

// How many TenantQueues with room a sample has. A group with no more than that is walked whole.
constexpr size_t kSampleSize = 32;
// A group is sampled again after each few executions that are passed over, up to a bound. Past that
// only a placement leads to another sample.
constexpr int kPassedOverBetweenSamples = 16;
constexpr int kMostPassedOver = 64;

Compute ComputeOfSize(const JobSize& size) {
  return {size.amounts[JobSize::kCpus], size.amounts[JobSize::kDevices]};
}

JobSize SizeOf(const Execution& execution) {
  return JobSize::Of(execution.need_queue->need.requirements, execution.payers);
}

}  // namespace

Queue::Walk::Walk(Queue& queue, const Usage& usage, absl::Time now, size_t front)
    : queue_(queue), now_(now), front_(front), order_(queue.settings_, usage) {
  order_.Age(now);
  SampleAll();
}

Execution* Queue::Walk::Next() {
  CatchUp();
  while (order_.size() > 0 || StartBorrowing()) {
    TenantQueue& tenant_queue = *order_.First();
    Cursor& cursor = cursors_.at(&tenant_queue);
    Execution* const execution = *cursor.next;
    if (StandingOf(SizeOf(*execution)) <= allowed_) {
      ++cursor.next;
      last_ = execution;
      last_queue_ = &tenant_queue;
      return execution;
    }
    Close(tenant_queue);
    if (!borrows()) deferred_.push_back(&tenant_queue);
    // The samples may be full of this owner's executions.
    if (NoteBlocker(*execution)) SampleAll();
  }
  return nullptr;
}

void Queue::Walk::SkipNeedQueue() {
  const NeedQueue& skipped = need_queue();
  skipped_.insert(&skipped);
  for (TenantQueue* const tenant_queue : opened_[&skipped]) Close(*tenant_queue);
}

std::string Queue::Walk::WhyHeld(const Execution& execution) const {
  if (std::string why = Quotas::WhyHeld(execution); !why.empty()) return why;
  const Compute wanted = ComputeOfSize(SizeOf(execution));
  for (const QuotaAccount* const account : execution.payers) {
    for (size_t resource = 0; resource < wanted.size(); ++resource) {
      const auto found = blockers_.find(std::pair(account, resource));
      if (wanted[resource] == 0 || found == blockers_.end() ||
          !InRankOrder()(found->second.execution, &execution)) {
        continue;
      }
      return absl::StrCat("an earlier, larger job of ", account->owner.Describe(),
                          " waits for room in its quota, and this one stays behind it");
    }
  }
  return "";
}

Standing Queue::Walk::StandingOf(const JobSize& size) const {
  Standing worst = Standing::kWithinShare;
  if (!queue_.quotas_.limits_compute()) return worst;
  const Compute wanted = ComputeOfSize(size);
  for (const QuotaAccount* const account : size.payers) {
    for (size_t resource = 0; account != nullptr && resource < wanted.size(); ++resource) {
      if (wanted[resource] == 0) continue;
      worst = std::max(worst, account->StandingOf(resource, wanted[resource]));
      const auto found = blockers_.find(std::pair(account, resource));
      if (found != blockers_.end()) worst = std::max(worst, found->second.standing);
    }
  }
  return worst;
}

// Returns whether the execution holds back more than was held back before.
bool Queue::Walk::NoteBlocker(const Execution& execution) {
  bool is_new = false;
  const Compute wanted = ComputeOfSize(SizeOf(execution));
  for (const QuotaAccount* const account : execution.payers) {
    for (size_t resource = 0; account != nullptr && resource < wanted.size(); ++resource) {
      // An owner that has no room for anything needs no Blocker.
      if (account->StandingOf(resource, wanted[resource]) <= allowed_ ||
          account->StandingOf(resource, 1) > allowed_) {
        continue;
      }
      // A cap blocks only among the borrowers, some of which may come before this execution.
      const Standing standing = borrows() ? Standing::kCapped : Standing::kBorrows;
      Blocker& blocker = blockers_[std::pair(account, resource)];
      if (blocker.standing == standing) continue;
      blocker = {standing, &execution};
      is_new = true;
    }
  }
  return is_new;
}

void Queue::Walk::SampleAll() {
  for (auto& [key, group] : queue_.groups_.groups()) Sample(group);
}

void Queue::Walk::Sample(HostGroup& group) {
  if (group.cohorts.empty()) return;
  const auto [entry, is_first] = searches_.try_emplace(&group);
  Search& search = entry->second;
  if (search.is_whole) return;
  const auto is_allowed = [this](const JobSize& size) { return StandingOf(size) <= allowed_; };
  const auto may_start = [&](const JobSize& size) {
    const auto rules_out = [&size](const JobSize& skipped) { return skipped.IsWithin(size); };
    return is_allowed(size) && absl::c_none_of(search.skipped, rules_out) && group.HasRoomFor(size);
  };
  const auto is_not_done = [this](const TenantQueue& tenant_queue) {
    const auto found = cursors_.find(&tenant_queue);
    return found == cursors_.end() || found->second.is_open;
  };
  std::vector<TenantQueue*> found;
  if (group.ranking.size() <= std::max(kSampleSize, front_)) {
    search.is_whole = true;
    group.ranking.All(found);
  } else {
    if (is_first && !group.key->unsuited)
      group.ranking.Sample(front_, is_allowed, is_not_done, found);
    group.ranking.Sample(kSampleSize, may_start, is_not_done, found);
  }
  for (TenantQueue* const tenant_queue : found) Open(*tenant_queue);
}

void Queue::Walk::Open(TenantQueue& tenant_queue) {
  const auto [entry, is_new] = cursors_.try_emplace(&tenant_queue);
  if (!is_new) return;
  NeedQueue& need_queue = *tenant_queue.need_queue;
  const HostGroup* const group = need_queue.group;
  queue_.Refresh(need_queue, now_);
  if (need_queue.has_host && !skipped_.contains(&need_queue)) {
    entry->second = {.next = tenant_queue.executions.begin(), .is_open = true};
    opened_[&need_queue].push_back(&tenant_queue);
    order_.Put(tenant_queue, tenant_queue.head());
  }
  // Refreshing may have moved the need to a group that has been sampled without it.
  if (need_queue.group == group || !need_queue.has_host) return;
  if (const auto search = searches_.find(need_queue.group); search != searches_.end()) {
    search->second.is_whole = false;
  }
}

void Queue::Walk::Close(TenantQueue& tenant_queue) {
  cursors_.at(&tenant_queue).is_open = false;
  order_.Erase(tenant_queue);
}

// Moves on from the execution that Next last returned, which the caller may have placed.
void Queue::Walk::CatchUp() {
  const Execution* const last = std::exchange(last_, nullptr);
  if (last == nullptr) return;
  const Cursor& cursor = cursors_.at(last_queue_);
  if (cursor.is_open && cursor.next != last_queue_->executions.end()) {
    order_.Put(*last_queue_, **cursor.next);
  } else {
    Close(*last_queue_);
  }
  order_.Rerank(last->spec().repository(), last->spec().scope());
  if (last->tenant_queue == nullptr) return SampleAll();

  const NeedQueue& passed = need_queue();
  Search& search = searches_[passed.group];
  if (search.is_whole || ++search.passed_over > kMostPassedOver) return;
  const bool is_skipped = skipped_.contains(&passed);
  if (is_skipped) search.skipped.push_back(JobSize::Of(passed.need.requirements, {}));
  if (is_skipped || search.passed_over % kPassedOverBetweenSamples == 0) Sample(*passed.group);
}

// Goes on to the executions that would borrow, and returns whether there are any.
bool Queue::Walk::StartBorrowing() {
  if (borrows() || !queue_.quotas_.limits_compute()) return false;
  allowed_ = Standing::kBorrows;
  for (TenantQueue* const tenant_queue : deferred_) {
    if (skipped_.contains(tenant_queue->need_queue)) continue;
    Cursor& cursor = cursors_.at(tenant_queue);
    cursor.is_open = true;
    order_.Put(*tenant_queue, **cursor.next);
  }
  // Each group is searched afresh, for its first borrowers too.
  absl::erase_if(searches_, [](const auto& entry) { return !entry.second.is_whole; });
  SampleAll();
  return order_.size() > 0;
}

}  // namespace buildml::server
