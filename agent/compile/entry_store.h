// Recent entries of the compiler cache, kept so that this host need not download them again.

#ifndef AGENT_COMPILE_ENTRY_STORE_H_
#define AGENT_COMPILE_ENTRY_STORE_H_

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "agent/workspace/budget.h"
#include "common/base/file.h"

namespace buildml::agent {

// A file for each entry, of which the least recently used go when they are past the capacity. It
// knows no scopes and syncs nothing, so a copy may be used only once the server has confirmed its
// digest. Thread-safe.
class EntryStore {
 public:
  struct Copy {
    Fd file;
    // Of the bytes that the file has now.
    std::string sha256;
  };

  // An entry on its way in. It is dropped unless Keep is called. Not thread-safe.
  class Draft {
   public:
    // Does nothing for an entry that, together with the other drafts, is too large for the store or
    // would leave less than `spare_room` free on the disk.
    Draft(EntryStore& store, const std::string& key, Bytes size, Bytes spare_room);
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;
    ~Draft();

    void Append(absl::string_view bytes);
    // Puts the entry in the store, unless a write has failed.
    void Keep();

   private:
    EntryStore& store_;
    const Path destination_;
    const Bytes size_;
    // Set for as long as the draft counts in the store's `drafted_`.
    Path path_;
    Fd file_;
  };

  // `scratch` is a folder for temporary files, on the file system of `root`.
  EntryStore(Path root, Path scratch, Bytes capacity)
      : root_(std::move(root)), scratch_(std::move(scratch)), capacity_(capacity) {}

  // The copy under `key`, which may be any text. It counts as used. This reads the whole copy, and
  // finds nothing if a stop is requested meanwhile.
  std::optional<Copy> Find(const std::string& key, const std::stop_token& stop = {}) const;
  // The entries, in batches of about the same age, since there may be very many.
  std::vector<Evictable> ListEvictable();

 private:
  struct Listed {
    absl::Time last_use;
    std::string name;
    Bytes size;
  };

  // Every entry, the least recently used first.
  std::vector<Listed> List() const;
  // Counts a new draft, unless it does not fit.
  bool Reserve(Bytes size, Bytes spare_room);
  void Release(Bytes size);
  // Counts a new entry, and evicts others if it does not fit.
  void Added(Bytes size);

  const Path root_;
  const Path scratch_;
  const Bytes capacity_;

  absl::Mutex mutex_;
  // At least the size of the entries. It is measured when first needed, and on passing the
  // capacity.
  std::optional<Bytes> size_ ABSL_GUARDED_BY(mutex_);
  // The size that the open drafts will have when they are whole.
  Bytes drafted_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::agent

#endif  // AGENT_COMPILE_ENTRY_STORE_H_
