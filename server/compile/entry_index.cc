#include "server/compile/entry_index.h"

#include <algorithm>

namespace buildml::server::compile {
namespace {

// By ScopeGroup.
constexpr std::array<int64_t, kScopeGroups> kTenthsOfBudget = {1, 3, 6};

Bytes CostOf(const Entry& entry) { return std::max(Bytes(entry.size), kLeastEntryCost); }

}  // namespace

Bytes ShareOf(ScopeGroup group, Bytes budget) {
  return Bytes(budget.count() / 10 * kTenthsOfBudget.at(static_cast<size_t>(group)));
}

EntryIndex::Item* EntryIndex::Find(absl::string_view id) {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : &*found->second;
}

void EntryIndex::Use(absl::string_view id) {
  const auto item = by_id_.at(id);
  std::list<Item>& items = GroupFor(item->entry).items;
  items.splice(items.end(), items, item);
}

std::optional<Entry> EntryIndex::Add(Item item, Age age) {
  std::optional<Entry> replaced;
  if (const Item* const other = Find(item.entry.id)) {
    if (other->entry.Path() == item.entry.Path()) return std::nullopt;
    if (other->entry.written > item.entry.written) return std::move(item.entry);
    replaced = Remove(item.entry.id);
  }
  Group& group = GroupFor(item.entry);
  ++group.usage.entries;
  group.usage.size += Bytes(item.entry.size);
  group.usage.cost += CostOf(item.entry);
  const auto added = group.items.insert(
      age == Age::kNewest ? group.items.end() : group.items.begin(), std::move(item));
  by_id_.emplace(added->entry.id, added);
  return replaced;
}

Entry EntryIndex::Remove(absl::string_view id) {
  const auto item = by_id_.extract(id).mapped();
  Entry entry = std::move(item->entry);
  Group& group = GroupFor(entry);
  group.items.erase(item);
  --group.usage.entries;
  group.usage.size -= Bytes(entry.size);
  group.usage.cost -= CostOf(entry);
  return entry;
}

std::vector<Entry> EntryIndex::RemoveAll(const EntryFilter& filter) {
  std::vector<Entry> removed;
  for (Group& group : groups_) {
    for (auto next = group.items.begin(); next != group.items.end();) {
      const std::string& id = (next++)->entry.id;
      if (filter.Selects(id)) removed.push_back(Remove(id));
    }
  }
  return removed;
}

std::vector<Entry> EntryIndex::TrimTo(Bytes limit, Bytes spared) {
  limit = std::max(limit, Bytes());
  const Bytes kept = std::max(ShareOf(ScopeGroup::kProtected, limit),
                              std::min(spared, usage(ScopeGroup::kProtected).cost));
  const int64_t rest = std::max(limit - kept, Bytes()).count();
  const int64_t part = rest / (kTenthsOfBudget[0] + kTenthsOfBudget[1]);
  const std::array<Bytes, kScopeGroups> shares = {Bytes(part * kTenthsOfBudget[0]),
                                                  Bytes(part * kTenthsOfBudget[1]), kept};
  std::vector<Entry> removed;
  for (size_t i = 0; i < kScopeGroups; ++i) {
    const Group& group = groups_.at(i);
    while (Cost() > limit && group.usage.cost > shares.at(i)) {
      removed.push_back(Remove(group.items.front().entry.id));
    }
  }
  return removed;
}

Bytes EntryIndex::Cost() const {
  Bytes cost;
  for (const Group& group : groups_) cost += group.usage.cost;
  return cost;
}

}  // namespace buildml::server::compile
