// Limiting the size of what stays on the host between jobs.

#ifndef AGENT_WORKSPACE_BUDGET_H_
#define AGENT_WORKSPACE_BUDGET_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/base/units.h"

namespace buildml::agent {

// An image, a copy of a cache, a mirror or a blob.
struct Evictable {
  // Identifies the entry, uniquely across images, caches, mirrors and blobs.
  std::string name;
  absl::Time last_use;
  bool in_use = false;
  // Returns the entry's size, and may be slow.
  std::function<Bytes()> measure;
  // Deletes the entry. False if it stays, as when it has come into use.
  std::function<bool()> drop;
};

// Evicts entries to fit a size. It remembers each one's size, and measures it again only after
// another use. Not thread-safe.
class Budget {
 public:
  // Drops the least recently used of `evictable` until the rest fits in `most` and `short_of_room`
  // is false. What is in use counts, and stays. Returns the size of what it dropped.
  Bytes Trim(std::vector<Evictable> evictable, Bytes most,
             const std::function<bool()>& short_of_room);

 private:
  struct Measured {
    absl::Time last_use;
    Bytes size;
  };

  std::map<std::string, Measured> measured_;
};

}  // namespace buildml::agent

#endif  // AGENT_WORKSPACE_BUDGET_H_
