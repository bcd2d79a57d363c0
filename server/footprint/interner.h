// Keeping one copy in memory of values that are equal.

#ifndef SERVER_FOOTPRINT_INTERNER_H_
#define SERVER_FOOTPRINT_INTERNER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"

namespace buildml::server {

// A value stays for as long as someone holds it, and may outlive the interner. Thread-safe.
template <typename Value>
class Interner {
 public:
  // The value with this digest, from `make` if nobody holds one.
  std::shared_ptr<const Value> Get(const std::string& digest, absl::FunctionRef<Value()> make) {
    {
      const absl::MutexLock lock(&table_->mutex);
      const auto found = table_->values.find(digest);
      if (found != table_->values.end()) {
        if (std::shared_ptr<const Value> held = found->second.lock()) return held;
      }
    }
    const auto entry = std::make_shared<Entry>(make(), digest, table_);
    std::shared_ptr<const Value> made(entry, &entry->value);
    const absl::MutexLock lock(&table_->mutex);
    table_->values[digest] = made;
    return made;
  }

 private:
  struct Table {
    absl::Mutex mutex;
    absl::flat_hash_map<std::string, std::weak_ptr<const Value>> values ABSL_GUARDED_BY(mutex);
  };
  struct Entry {
    Entry(Value value, std::string digest, std::shared_ptr<Table> table)
        : value(std::move(value)), digest(std::move(digest)), table(std::move(table)) {}
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() {
      const absl::MutexLock lock(&table->mutex);
      const auto found = table->values.find(digest);
      // Another thread may have made the value again meanwhile.
      if (found != table->values.end() && found->second.expired()) table->values.erase(found);
    }

    const Value value;
    const std::string digest;
    const std::shared_ptr<Table> table;
  };

  const std::shared_ptr<Table> table_ = std::make_shared<Table>();
};

// A set that never changes. Large ones that were made from the same list share their memory.
class SharedStringSet {
 public:
  explicit SharedStringSet(const std::vector<absl::string_view>& members);

  bool contains(absl::string_view text) const { return members_->contains(text); }

 private:
  using Set = absl::flat_hash_set<std::string>;

  std::shared_ptr<const Set> members_;
};

}  // namespace buildml::server

#endif  // SERVER_FOOTPRINT_INTERNER_H_
