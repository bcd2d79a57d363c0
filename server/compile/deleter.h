// Deleting the bytes of entries that have left the index.

#ifndef SERVER_COMPILE_DELETER_H_
#define SERVER_COMPILE_DELETER_H_

#include <deque>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/compile/backend.h"
#include "server/compile/entry.h"

namespace buildml::server::compile {

// A queue of deletions, which can take long or fail in a bucket. An entry that is still there at a
// restart is found again. That must not undo an eviction that somebody asked for, so each of those
// has a file in `folder` until its entries are gone. Thread-safe.
class Deleter {
 public:
  Deleter(Backend& backend, Path folder) : backend_(backend), folder_(std::move(folder)) {}

  void Add(const Entry& entry);
  // Records that the entries which `filter` selects are evicted. Add them first.
  absl::Status RecordEviction(const EntryFilter& filter);
  // The evictions whose entries may still exist, those from before a restart included.
  absl::StatusOr<std::vector<EntryFilter>> UnfinishedEvictions();

  // Deletes all that has been added so far, and then forgets the evictions recorded so far. What
  // fails is kept for the next call. Call it from one thread, and only once the entries of
  // UnfinishedEvictions have been added.
  absl::Status DeleteAll(const std::function<bool()>& stopping);

 private:
  // Deletes up to `most` paths from the front of the queue.
  absl::Status DeleteSome(size_t most);

  Backend& backend_;
  const Path folder_;
  absl::Mutex mutex_;
  std::deque<std::string> paths_ ABSL_GUARDED_BY(mutex_);
  // The names of the files in `folder_`: random digits, and then a filter's text.
  std::set<std::string> evictions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server::compile

#endif  // SERVER_COMPILE_DELETER_H_
