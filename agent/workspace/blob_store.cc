#include "agent/workspace/blob_store.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "agent/state/files.h"
#include "common/base/digest.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

mode_t ModeOf(const v1::File& file) { return file.executable() ? 0755 : 0644; }

}  // namespace

BlobStore::BlobStore(Path root, Bytes capacity) : root_(std::move(root)), capacity_(capacity) {
  std::multimap<absl::Time, Blob> found;
  for (const std::string& name : ListFolder(root_).value_or(std::vector<std::string>())) {
    struct stat info = {};
    if (!IsSha256(name) || lstat((root_ / name).c_str(), &info) != 0) continue;
    found.emplace(absl::TimeFromTimespec(info.st_mtim), Blob{name, Bytes(info.st_size)});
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
  // Once it is open, eviction cannot take it away.
  const absl::StatusOr<Fd> blob = OpenRegularFile(stored);
  if (!blob.ok() || HashFile(blob->get()).value_or("") != file.sha256()) {
    const std::lock_guard lock(mutex_);
    Unlist(file.sha256());
    unlink(stored.c_str());
    return absl::NotFoundError("not held");
  }
  MarkUsed(stored);
  Remember(file.sha256(), Bytes(file.size()));
  return CopyFile(blob->get(), destination, ModeOf(file), cancelled);
}

void BlobStore::Put(const v1::File& file, const Path& source, bool disposable,
                    const Cancelled& cancelled) {
  if (Bytes(file.size()) > capacity_) return;
  const Path stored = root_ / file.sha256();
  const auto keep = [&]() -> absl::Status {
    if (!Exists(stored) && (!disposable || link(source.c_str(), stored.c_str()) != 0)) {
      ASSIGN_OR_RETURN(const Fd from, OpenRegularFile(source));
      if (absl::Status copied = CopyFile(from.get(), stored, 0600, cancelled); !copied.ok()) {
        unlink(stored.c_str());
        return copied;
      }
    }
    MarkUsed(stored);
    Remember(file.sha256(), Bytes(file.size()));
    return absl::OkStatus();
  };
  busy_.With(file.sha256(), cancelled, keep).IgnoreError();
}

std::vector<std::string> BlobStore::Recent(size_t most) const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> digests;
  for (auto blob = blobs_.begin(); blob != blobs_.end() && digests.size() < most; ++blob) {
    digests.push_back(blob->sha256);
  }
  std::sort(digests.begin(), digests.end());
  return digests;
}

std::vector<Kept> BlobStore::Stock() {
  std::unique_lock lock(mutex_);
  const std::list<Blob> blobs = blobs_;
  lock.unlock();
  std::vector<Kept> stock;
  for (const Blob& blob : blobs) {
    const auto drop = [this, sha256 = blob.sha256] {
      const std::lock_guard dropping(mutex_);
      // If it has been evicted since, a file of its name is one that a job is just bringing in.
      if (!index_.contains(sha256)) return false;
      Unlist(sha256);
      return unlink((root_ / sha256).c_str()) == 0;
    };
    stock.push_back({.name = blob.sha256,
                     .last_use = LastUse(root_ / blob.sha256),
                     .measure = [size = blob.size] { return size; },
                     .drop = drop});
  }
  return stock;
}

void BlobStore::DropPartialsBefore(absl::Time time) const {
  for (const std::string& name : ListFolder(root_).value_or(std::vector<std::string>())) {
    if (!IsSha256(name) && LastUse(root_ / name) < time) unlink((root_ / name).c_str());
  }
}

void BlobStore::Remember(const std::string& sha256, Bytes size) {
  const std::lock_guard lock(mutex_);
  Unlist(sha256);
  blobs_.push_front({sha256, size});
  index_[sha256] = blobs_.begin();
  size_ += size;
  while (size_ > capacity_) {
    const std::string oldest = blobs_.back().sha256;
    unlink((root_ / oldest).c_str());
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
