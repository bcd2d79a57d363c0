// The entries that exist, in the order of their use, and which of them to evict. It does no I/O.

#ifndef SERVER_COMPILE_ENTRY_INDEX_H_
#define SERVER_COMPILE_ENTRY_INDEX_H_

#include <array>
#include <list>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/base/units.h"
#include "server/compile/entry.h"

namespace buildml::server::compile {

// An entry counts as this much at least, so that the budget also bounds the index's memory.
inline constexpr Bytes kLeastEntryCost = KiB(32);

// A group may use more than this while there is room.
Bytes ShareOf(ScopeGroup group, Bytes budget);

struct GroupUsage {
  int64_t entries = 0;
  Bytes size;
  // What the entries count as in the budget.
  Bytes cost;
};

// Not thread-safe.
class EntryIndex {
 public:
  struct Item {
    Entry entry;
    // The last use that the backend has a record of.
    absl::Time recorded_use;
  };
  enum class Age : uint8_t { kNewest, kOldest };

  // Null if there is none. The result is valid until the item is removed.
  Item* Find(absl::string_view id);
  // Makes the entry, which must exist, the most recently used.
  void Use(absl::string_view id);
  // Adds an item as the most or the least recently used. Of two entries with one id, the one that
  // was written later stays, and the other is returned.
  std::optional<Entry> Add(Item item, Age age);

  // The entry must exist.
  Entry Remove(absl::string_view id);
  std::vector<Entry> RemoveAll(const EntryFilter& filter);
  // Removes entries until the rest cost `limit` at most. Each is the least recently used of the
  // first ScopeGroup that has more than its share of `limit`. Protected entries that cost up to
  // `spared` stay even so, and the other groups divide what they leave.
  std::vector<Entry> TrimTo(Bytes limit, Bytes spared = {});

  const GroupUsage& usage(ScopeGroup group) const {
    return groups_.at(static_cast<size_t>(group)).usage;
  }
  Bytes Cost() const;

 private:
  struct Group {
    // The least recently used is first.
    std::list<Item> items;
    GroupUsage usage;
  };

  Group& GroupFor(const Entry& entry) { return groups_.at(static_cast<size_t>(entry.Group())); }

  std::array<Group, kScopeGroups> groups_;
  // Each key is a view of its item's id.
  absl::flat_hash_map<absl::string_view, std::list<Item>::iterator> by_id_;
};

}  // namespace buildml::server::compile

#endif  // SERVER_COMPILE_ENTRY_INDEX_H_
