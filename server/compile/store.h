// The compiler cache's entries, by repository, scope and name.

#ifndef SERVER_COMPILE_STORE_H_
#define SERVER_COMPILE_STORE_H_

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "common/base/condition_variable.h"
#include "common/base/periodic_task.h"
#include "server/compile/backend.h"
#include "server/compile/deleter.h"
#include "server/compile/entry_index.h"
#include "server/compile/upload.h"

namespace buildml::server::compile {

// The part of the store that a caller uses. It reads `scope` and then "protected", and writes
// `scope`.
struct View {
  std::string repository;
  std::string scope;
  // Entries that were written earlier are misses.
  absl::Time since = absl::InfinitePast();
};

// An entry that was found. It must not outlive the store. Not thread-safe.
struct Hit {
  // Up to `most` bytes. They must be asked for in order; the last of a damaged entry are kDataLoss.
  // kNotFound if the entry has since been evicted, or replaced with other bytes.
  absl::StatusOr<std::string> ReadAt(int64_t offset, size_t most) const;

  std::string sha256;
  int64_t size = 0;
  // The first bytes. If they are all, they have been checked against the digest.
  std::string start;
  std::shared_ptr<BlobReader> reader;
};

struct Evicted {
  int64_t entries = 0;
  Bytes size;
};

struct StoreStats {
  Bytes budget;
  // By ScopeGroup.
  std::array<GroupUsage, kScopeGroups> usage;
  // By the first part of the entry's name, and then "hit", "miss", "stored", "refused" or "error".
  std::map<std::pair<std::string, std::string>, int64_t> requests;
  // By "budget", "disk", "request" or "damage".
  std::map<std::string, int64_t> evictions;
};

// Thread-safe, and its calls block. It has no database: the index is in memory, and is made from a
// listing of the backend at each start.
class Store {
 public:
  struct Options {
    // For uploads under way and, without `bucket`, for the entries.
    Path folder;
    std::optional<s3::Settings> bucket;
    Bytes budget;
    // The free space that retention keeps on the folder's disk. The store leaves somewhat more, so
    // that it never causes artifacts to be removed or refused.
    Bytes min_free;
  };

  // Writes one entry, which shows only once it is committed. It must not outlive the store. Not
  // thread-safe. Its errors are those of Upload, and after one it must be dropped.
  class Writer {
   public:
    Writer(Store& store, const View& view, const std::string& name, Upload::Rules rules);
    ~Writer();

    absl::Status Append(absl::string_view bytes);
    absl::Status Commit();

   private:
    friend class Store;
    // Counts `status` in the store's figures if it is an error, and returns it.
    absl::Status Counted(absl::Status status);

    Store& store_;
    const std::string name_;
    const std::string id_;
    Upload upload_;
    std::atomic<int64_t> received_ = 0;
    // Set when an eviction selects the entry while it is being written.
    std::atomic<bool> evicted_ = false;
  };

  explicit Store(Options options);

  // Starts the thread that lists and deletes entries. Call it once, before any other call, and only
  // when the bucket is known to be this server's.
  void Start();

  // kNotFound for a miss. Bytes are read only if `wants_bytes` says so, given their SHA-256.
  absl::StatusOr<Hit> Read(const View& view, const std::string& name,
                           absl::FunctionRef<bool(const std::string&)> wants_bytes);
  // Begins an entry that will replace the scope's own of that name. `size` is checked if it is
  // given, and so is the digest in a name that starts with "bazel/cas/".
  absl::StatusOr<std::unique_ptr<Writer>> Write(const View& view, const std::string& name,
                                                std::optional<int64_t> size);
  // Makes the selected entries misses at once, and deletes them in the background. After an error
  // they are misses too, but a restart may bring back those that were not yet deleted.
  absl::StatusOr<Evicted> Evict(const EntryFilter& filter);

  StoreStats Stats() const;

 private:
  void AwaitListing() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Finds an entry, and counts that as a use.
  std::optional<Entry> Use(const std::string& id, absl::Time since);
  // kNotFound or kDataLoss if the entry has turned out to be gone or damaged, and has been dropped.
  absl::StatusOr<Hit> Open(const Entry& entry, bool with_bytes);
  // Fetches from `entry` or, once that is gone, from a later write of the same bytes.
  absl::StatusOr<BlobReader::Fetch> FetchFrom(const Entry& entry);
  void DropDamaged(const Entry& entry);
  absl::Status Commit(Writer& writer);
  // Has the bytes of entries that have left the index deleted.
  void Discard(const std::vector<Entry>& entries, const char* reason)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CountRequest(const std::string& name, const char* result);
  // The free space that a write must leave. That of other scopes is a step above protected's, so
  // that they cannot take the disk down to where protected entries are evicted or refused.
  Bytes DiskFloor(bool is_protected) const;

  // The background thread's work. Maintain returns the time until its next run.
  absl::Duration Maintain();
  absl::Status ListEntries();
  void MakeRoomOnDisk();

  const Options options_;
  const std::unique_ptr<Backend> backend_;
  const absl::Time start_time_;
  Deleter deleter_;
  // Held by an eviction and by the end of the listing, so that each sees all or none of the other.
  absl::Mutex eviction_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);

  mutable absl::Mutex mutex_;
  EntryIndex index_ ABSL_GUARDED_BY(mutex_);
  std::set<Writer*> writers_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_written_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  // Until this time on the steady clock, calls wait for the first listing.
  absl::Time listing_deadline_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  ConditionVariable listing_ended_;
  StoreStats stats_ ABSL_GUARDED_BY(mutex_);

  // Only `task_` uses these two.
  bool listed_ = false;
  bool failing_ = false;
  PeriodicTask task_;
};

}  // namespace buildml::server::compile

#endif  // SERVER_COMPILE_STORE_H_
