// Recent artifacts, kept so that a job on this host need not download its inputs.

#ifndef AGENT_WORKSPACE_BLOB_STORE_H_
#define AGENT_WORKSPACE_BLOB_STORE_H_

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "agent/os/interrupt.h"
#include "agent/workspace/budget.h"
#include "buildml/v1/work.pb.h"
#include "common/base/keyed_lock.h"

namespace buildml::agent {

// A cache of blobs on disk, which evicts the least recently used when it is past its capacity.
// Nothing here is synced; a blob is checked against its digest when it is used. Thread-safe.
class BlobStore {
 public:
  // Downloads the blob to the given path, whole and verified.
  using Download = std::function<absl::Status(const Path&)>;

  // Lists the blobs that are in the folder `root` already.
  BlobStore(Path root, Bytes capacity);

  // Makes `destination` a copy of `file` that shares nothing with the store. Returns whether it
  // had to be downloaded.
  absl::StatusOr<bool> Get(const v1::File& file, const Path& destination, const Download& download,
                           const Cancelled& cancelled);
  // Keeps the file at `source`, if it can. A `disposable` file will never be written again, so it
  // need not be copied.
  void Put(const v1::File& file, const Path& source, bool disposable, const Cancelled& cancelled);

  bool Holds(const std::string& sha256) const;
  // The digests of up to `most` of the most recently used blobs, sorted.
  std::vector<std::string> Recent(size_t most) const;
  std::vector<Evictable> ListEvictable();
  // Deletes what interrupted downloads left before `time`.
  void DropPartialsBefore(absl::Time time) const;

 private:
  struct Blob {
    std::string sha256;
    Bytes size;
  };

  absl::Status CopyIfIntact(const v1::File& file, const Path& destination,
                            const Cancelled& cancelled);
  // Makes a blob the most recently used, and evicts others that no longer fit.
  void Remember(const std::string& sha256, Bytes size);
  void Unlist(const std::string& sha256) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Path root_;
  const Bytes capacity_;
  KeyedLock busy_;

  mutable absl::Mutex mutex_;
  // The most recently used first.
  std::list<Blob> blobs_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::list<Blob>::iterator> index_ ABSL_GUARDED_BY(mutex_);
  Bytes size_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::agent

#endif  // AGENT_WORKSPACE_BLOB_STORE_H_
