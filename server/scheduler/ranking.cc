#include "server/scheduler/ranking.h"

#include <algorithm>

namespace buildml::server {
namespace {

// Gives `take` the nodes of `tree` that may pass `filter`, until it has taken `most` of them. Each
// comes with its own allowance, which halves from one that is taken to the next.
void TakeFirst(const RankTree& tree, size_t most, SizeFilter filter,
               absl::FunctionRef<bool(RankNode&, size_t)> take) {
  size_t taken = 0;
  size_t allowance = most;
  tree.Visit([filter](const RankSummary& summary) { return summary.sizes.MayPass(filter); },
             [&](RankNode& node) {
               if (!take(node, allowance)) return true;
               allowance = std::max<size_t>(allowance / 2, 1);
               return ++taken < most;
             });
}

}  // namespace

TenantQueue* Ranking::First() const {
  if (tree_.empty()) return nullptr;
  const auto& scope = static_cast<Owner&>(static_cast<Owner&>(tree_.first()).members.first());
  return static_cast<Entry&>(scope.members.first()).tenant_queue;
}

bool Ranking::Any(SizeFilter filter) const {
  std::vector<TenantQueue*> found;
  Sample(
      1, filter, [](const TenantQueue&) { return true; }, found);
  return !found.empty();
}

void Ranking::All(std::vector<TenantQueue*>& found) const {
  for (const auto& [key, entry] : entries_) found.push_back(entry.tenant_queue);
}

void Ranking::Sample(size_t most, SizeFilter filter,
                     absl::FunctionRef<bool(const TenantQueue&)> wanted,
                     std::vector<TenantQueue*>& found) const {
  const auto first_of = [](RankNode& scope) {
    return static_cast<Entry&>(static_cast<Owner&>(scope).members.first()).tenant_queue;
  };
  const auto take_entry = [&](RankNode& node, size_t) {
    TenantQueue* const tenant_queue = static_cast<Entry&>(node).tenant_queue;
    if (!wanted(*tenant_queue)) return false;
    found.push_back(tenant_queue);
    return true;
  };
  const auto take_scope = [&](RankNode& node, size_t allowance) {
    const size_t before = found.size();
    TakeFirst(static_cast<Owner&>(node).members, allowance, filter, take_entry);
    if (found.size() == before) return false;
    found.push_back(first_of(node));
    return true;
  };
  TakeFirst(tree_, most, filter, [&](RankNode& node, size_t allowance) {
    const size_t before = found.size();
    const RankTree& scopes = static_cast<Owner&>(node).members;
    TakeFirst(scopes, allowance, filter, take_scope);
    if (found.size() == before) return false;
    found.push_back(first_of(scopes.first()));
    return true;
  });
}

void Ranking::Put(TenantQueue& tenant_queue, const Execution& head) {
  const auto [place, is_new] = entries_.try_emplace(&tenant_queue);
  Entry& entry = place->second;
  if (is_new) {
    entry.tenant_queue = &tenant_queue;
    entry.scope = &ScopeOf(head.spec());
    entry.own.sizes.Add(JobSize::Of(tenant_queue.need_queue->need.requirements, head.payers));
  }
  Scope& scope = *entry.scope;
  Unlink(scope);
  if (!is_new) scope.members.Erase(entry);
  entry.key = {.minus_priority = -int64_t{head.record.priority()},
               .rank_seconds = head.record.rank_time().seconds(),
               .rank_nanos = head.record.rank_time().nanos(),
               .execution = head.record.id()};
  entry.own.served = tenant_queue.served;
  scope.members.Insert(entry);
  Link(scope);
}

void Ranking::Erase(const TenantQueue& tenant_queue) {
  const auto found = entries_.find(&tenant_queue);
  if (found == entries_.end()) return;
  Scope& scope = *found->second.scope;
  Unlink(scope);
  scope.members.Erase(found->second);
  entries_.erase(found);
  Link(scope);
}

void Ranking::Rerank(const std::string& repository, const std::string& scope) {
  const auto found = repositories_.find(repository);
  if (found == repositories_.end()) return;
  Repository& owner = found->second;
  owner.used = usage_.Fraction(repository, "");
  const auto waiting = owner.scopes.find(scope);
  if (waiting != owner.scopes.end()) waiting->second.used = usage_.Fraction(repository, scope);
  // Any scope serves to move the repository.
  Scope& moved =
      waiting != owner.scopes.end() ? waiting->second : static_cast<Scope&>(owner.members.first());
  Unlink(moved);
  Link(moved);
}

void Ranking::Age(absl::Time now) {
  now_ = now;
  const auto is_due = [now](const RankSummary& summary) { return summary.next_credit <= now; };
  std::vector<Scope*> due;
  tree_.Visit(is_due, [&](RankNode& repository) {
    static_cast<Owner&>(repository).members.Visit(is_due, [&due](RankNode& scope) {
      due.push_back(&static_cast<Scope&>(scope));
      return true;
    });
    return true;
  });
  for (Scope* const scope : due) {
    Unlink(*scope);
    Link(*scope);
  }
}

Ranking::Scope& Ranking::ScopeOf(const v1::JobSpec& spec) {
  const auto [outer, is_new_repository] = repositories_.try_emplace(spec.repository());
  Repository& repository = outer->second;
  if (is_new_repository) {
    repository.name = &outer->first;
    repository.used = usage_.Fraction(spec.repository(), "");
  }
  const auto [inner, is_new] = repository.scopes.try_emplace(spec.scope());
  Scope& scope = inner->second;
  if (is_new) {
    scope.name = &inner->first;
    scope.used = usage_.Fraction(spec.repository(), spec.scope());
    scope.repository = &repository;
  }
  return scope;
}

// An owner is in its tree exactly while it has members.
void Ranking::Unlink(const Scope& scope) {
  Repository& repository = *scope.repository;
  if (!repository.members.empty()) tree_.Erase(repository);
  if (!scope.members.empty()) repository.members.Erase(scope);
}

void Ranking::Link(Scope& scope) {
  Repository& repository = *scope.repository;
  if (scope.members.empty()) {
    repository.scopes.erase(repository.scopes.find(*scope.name));
  } else {
    scope.own = scope.members.summary();
    scope.own.next_credit = scope.own.served + (PeriodsWaited(scope) + 1) * settings_.ageing;
    scope.key = scope.members.first().key;
    scope.key.scope_share = ShareOf(scope);
    repository.members.Insert(scope);
  }
  if (repository.members.empty()) return repositories_.erase(repositories_.find(*repository.name));
  repository.own = repository.members.summary();
  repository.key = repository.members.first().key;
  repository.key.repository_share = ShareOf(repository);
  tree_.Insert(repository);
}

// An owner has waited as long as its oldest TenantQueue, so its own jobs keep their order. The wait
// counts from when that was last served. If it counted from when the jobs were queued, a long
// backlog would outrank everyone for as long as it lasted.
int64_t Ranking::PeriodsWaited(const Owner& owner) const {
  return std::max(now_ - owner.own.served, absl::ZeroDuration()) / settings_.ageing;
}

// Each `ageing` period of waiting counts as a tenth of the fleet less in use.
double Ranking::ShareOf(const Owner& owner) const {
  if (!settings_.policies.fair_share) return 0;
  return owner.used - static_cast<double>(PeriodsWaited(owner)) / 10;
}

}  // namespace buildml::server
