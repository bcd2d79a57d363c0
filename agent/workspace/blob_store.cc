#include "agent/workspace/blob_store.h"

#include <algorithm>

#include "agent/os/files.h"
#include "common/base/digest.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

mode_t ModeOf(const v1::File& file) { return file.executable() ? 0755 : 0644; }

}  // namespace

BlobStore::BlobStore(Path root, Bytes capacity) : root_(std::move(root)), capacity_(capacity) {
  std::multimap<absl::Time, Blob> found;
  for (const std::string& name : ListFolder(root_).value_or(std::vector<std::string>())) {
    if (!IsSha256(name)) continue;
    const std::optional<FileInfo> info = InspectFile(root_ / name);
    if (info) found.emplace(info->modified, Blob{name, info->size});
  }
  for (const auto& [time, blob] : found) Remember(blob.sha256, blob.size);
}

absl::StatusOr<bool> BlobStore::Get(const v1::File& file, const Path& destination,
                                    const Download& download, const Cancelled& cancelled) {
  if (!IsSha256(file.sha256())) return absl::InvalidArgumentError("its digest is malformed");
  const Path stored = root_ / file.sha256();
  bool downloaded = false;
  RETURN_IF_ERROR(busy_.With(file.sha256(), cancelled, [&]() -> absl::Status {
    absl::Status copied = CopyIfIntact(file, destination, cancelled);
    if (!absl::IsNotFound(copied)) return copied;
    downloaded = true;
    if (Bytes(file.size()) > capacity_) return download(destination);
    RETURN_IF_ERROR(download(stored));
    ASSIGN_OR_RETURN(const Fd blob, OpenRegularFile(stored));
    Remember(file.sha256(), Bytes(file.size()));
    return CopyFile(blob.get(), destination, ModeOf(file), cancelled);
  }));
  return downloaded;
}

absl::Status BlobStore::CopyIfIntact(const v1::File& file, const Path& destination,
                                     const Cancelled& cancelled) {
  const Path stored = root_ / file.sha256();
  // Opens the blob before checking it, so that eviction cannot take it away meanwhile.
  const absl::StatusOr<Fd> blob = OpenRegularFile(stored);
  Sha256 hash;
  const ByteSink add = [&hash](absl::string_view piece) {
    hash.Update(piece);
    return absl::OkStatus();
  };
  absl::Status read = blob.ok() ? ScanFile(blob->get(), cancelled, add) : blob.status();
  if (absl::IsCancelled(read)) return read;
  if (!read.ok() || hash.Finish() != file.sha256()) {
    const absl::MutexLock lock(&mutex_);
    Unlist(file.sha256());
    RemoveFile(stored);
    return absl::NotFoundError("not held");
  }
  MarkUsed(stored);
  Remember(file.sha256(), Bytes(file.size()));
  return CopyFile(blob->get(), destination, ModeOf(file), cancelled);
}

void BlobStore::Put(const v1::File& file, const Path& source, bool disposable,
                    const Cancelled& cancelled) {
  // A Pod's store has no room, and must not follow `source`, which its job may still be changing.
  if (capacity_ == Bytes() || Bytes(file.size()) > capacity_) return;
  const Path stored = root_ / file.sha256();
  const auto keep = [&]() -> absl::Status {
    if (!Exists(stored) && (!disposable || !MakeHardLink(source, stored))) {
      ASSIGN_OR_RETURN(const Fd from, OpenRegularFile(source));
      if (absl::Status copied = CopyFile(from.get(), stored, 0600, cancelled); !copied.ok()) {
        RemoveFile(stored);
        return copied;
      }
    }
    MarkUsed(stored);
    Remember(file.sha256(), Bytes(file.size()));
    return absl::OkStatus();
  };
  busy_.With(file.sha256(), cancelled, keep).IgnoreError();
}

bool BlobStore::Holds(const std::string& sha256) const {
  const absl::MutexLock lock(&mutex_);
  return index_.contains(sha256);
}

std::vector<std::string> BlobStore::Recent(size_t most) const {
  const absl::MutexLock lock(&mutex_);
  std::vector<std::string> digests;
  for (auto blob = blobs_.begin(); blob != blobs_.end() && digests.size() < most; ++blob) {
    digests.push_back(blob->sha256);
  }
  std::sort(digests.begin(), digests.end());
  return digests;
}

std::vector<Evictable> BlobStore::ListEvictable() {
  absl::ReleasableMutexLock lock(&mutex_);
  const std::list<Blob> blobs = blobs_;
  lock.Release();
  std::vector<Evictable> evictable;
  for (const Blob& blob : blobs) {
    const auto drop = [this, sha256 = blob.sha256] {
      const absl::MutexLock dropping(&mutex_);
      // Skips a blob that has been evicted since the listing. A file of its name would be one that
      // a job is just bringing in.
      if (!index_.contains(sha256)) return false;
      Unlist(sha256);
      return RemoveFile(root_ / sha256);
    };
    evictable.push_back({.name = blob.sha256,
                         .last_use = LastUse(root_ / blob.sha256),
                         .measure = [size = blob.size] { return size; },
                         .drop = drop});
  }
  return evictable;
}

void BlobStore::DropPartialsBefore(absl::Time time) const {
  for (const std::string& name : ListFolder(root_).value_or(std::vector<std::string>())) {
    if (!IsSha256(name) && LastUse(root_ / name) < time) RemoveFile(root_ / name);
  }
}

void BlobStore::Remember(const std::string& sha256, Bytes size) {
  const absl::MutexLock lock(&mutex_);
  Unlist(sha256);
  blobs_.push_front({sha256, size});
  index_[sha256] = blobs_.begin();
  size_ += size;
  while (size_ > capacity_) {
    const std::string oldest = blobs_.back().sha256;
    RemoveFile(root_ / oldest);
    Unlist(oldest);
  }
}

void BlobStore::Unlist(const std::string& sha256) {
  const auto entry = index_.extract(sha256);
  if (!entry) return;
  size_ -= entry.mapped()->size;
  blobs_.erase(entry.mapped());
}

}  // namespace buildml::agent
