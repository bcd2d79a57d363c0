#include "server/artifacts/blob_store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/status.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kClaimTime = absl::Hours(24);
// What artifacts leave free for the database, which must still record a cancellation or a pruning.
constexpr Bytes kDiskReserve = MiB(32);

absl::Status CheckDigest(const std::string& sha256) {
  if (IsSha256(sha256)) return absl::OkStatus();
  return absl::InvalidArgumentError("a digest is 64 lower-case hex digits");
}

std::optional<int64_t> SizeOf(const Path& path) {
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return std::nullopt;
  return info.st_size;
}

bool IsDamaged(const Path& blob) {
  const absl::StatusOr<Fd> fd = OpenFile(blob, O_RDONLY);
  if (!fd.ok()) return false;
  const absl::StatusOr<std::string> sha256 = HashFile(fd->get());
  return sha256.ok() && *sha256 != blob.filename().string();
}

void DropDamaged(const Path& blob) {
  LogError("dropping the damaged blob ", blob.filename().string());
  unlink(blob.c_str());
}

absl::Status CheckRoom(const Path& folder, Bytes wanted) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  // Some network file systems report no size at all.
  if (error || space.capacity == 0) return absl::OkStatus();
  const Bytes free(static_cast<int64_t>(space.available));
  if (wanted + kDiskReserve <= free) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the server's disk has no room for ", FormatBytes(wanted), ": ", FormatBytes(free),
      " is free, and ", FormatBytes(kDiskReserve), " is kept for its database"));
}

// The files under `folder` that are named like a blob and were last written before `time`.
std::vector<Path> OlderThan(const Path& folder, absl::Time time) {
  std::vector<Path> paths;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    struct stat info = {};
    if (IsSha256(entry->path().filename().string()) && stat(entry->path().c_str(), &info) == 0 &&
        absl::TimeFromTimespec(info.st_mtim) < time) {
      paths.push_back(entry->path());
    }
  }
  return paths;
}

}  // namespace

absl::Status BlobStore::Init() const {
  RETURN_IF_ERROR(MakeDirectories(root_ / "uploads"));
  RETURN_IF_ERROR(MakeDirectories(root_ / "sha256"));
  return SyncDirectory(root_);
}

Path BlobStore::PathOf(const std::string& sha256) const {
  return root_ / "sha256" / sha256.substr(0, 2) / sha256;
}

bool BlobStore::Has(const std::string& sha256, int64_t size) const {
  const std::optional<int64_t> stored = IsSha256(sha256) ? SizeOf(PathOf(sha256)) : std::nullopt;
  // Left in place, a blob that was cut short would stop every agent from sending it again.
  if (stored && *stored != size && IsDamaged(PathOf(sha256))) DropDamaged(PathOf(sha256));
  return stored == size;
}

absl::StatusOr<BlobStore::Progress> BlobStore::Claim(const std::string& sha256) {
  RETURN_IF_ERROR(CheckDigest(sha256));
  const std::scoped_lock lock(mutex_);
  claims_[sha256] = absl::Now();
  if (const std::optional<int64_t> size = SizeOf(PathOf(sha256))) return Progress{true, *size};
  return Progress{false, SizeOf(UploadPath(sha256)).value_or(0)};
}

void BlobStore::Unclaim(const std::string& sha256) {
  const std::scoped_lock lock(mutex_);
  claims_.erase(sha256);
}

absl::Status BlobStore::Write(const std::string& sha256, int64_t size, int64_t offset,
                              const Source& next) {
  RETURN_IF_ERROR(Claim(sha256).status());
  if (const std::scoped_lock lock(mutex_); !uploading_.insert(sha256).second) {
    return absl::AbortedError("another upload of this blob is under way");
  }
  const absl::Cleanup done = [&] {
    const std::scoped_lock lock(mutex_);
    uploading_.erase(sha256);
  };
  absl::Status status = Receive(sha256, size, offset, next);
  // After a failed write the bytes cannot be trusted, and would keep a full disk full.
  if (!status.ok() && !absl::IsAborted(status)) unlink(UploadPath(sha256).c_str());
  return status;
}

absl::Status BlobStore::Receive(const std::string& sha256, int64_t size, int64_t offset,
                                const Source& next) {
  // An upload from the start replaces what an earlier one left.
  const int flags = O_RDWR | O_CREAT | O_APPEND | (offset == 0 ? O_TRUNC : 0);
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(UploadPath(sha256), flags));
  ASSIGN_OR_RETURN(int64_t received, FileSize(fd.get()));
  if (received != offset) {
    return absl::AbortedError(absl::StrCat("the upload goes on from byte ", received));
  }
  RETURN_IF_ERROR(CheckRoom(root_, Bytes(size - received)));
  Sha256 hash;
  RETURN_IF_ERROR(StreamFile(fd.get(), 0, [&hash](absl::string_view piece) {
    hash.Update(piece);
    return absl::OkStatus();
  }));
  while (const std::optional<std::string> piece = next()) {
    received += std::ssize(*piece);
    if (received > size) return absl::DataLossError("the upload is longer than its stated size");
    hash.Update(*piece);
    RETURN_IF_ERROR(Annotate(WriteAll(fd.get(), *piece), "the server's artifact store"));
  }
  if (received < size) return absl::AbortedError("the upload ended before its stated size");
  if (hash.Finish() != sha256) return absl::DataLossError("the bytes do not have that SHA-256");
  RETURN_IF_ERROR(SyncFile(fd.get()));
  const Path path = PathOf(sha256);
  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  RETURN_IF_ERROR(Rename(UploadPath(sha256), path));
  RETURN_IF_ERROR(SyncDirectory(path.parent_path()));
  return SyncDirectory(root_ / "sha256");
}

absl::Status BlobStore::Read(const std::string& sha256, int64_t offset, const ByteSink& sink) {
  RETURN_IF_ERROR(CheckDigest(sha256));
  const absl::StatusOr<Fd> fd = OpenFile(PathOf(sha256), O_RDONLY);
  if (absl::IsNotFound(fd.status())) {
    return absl::NotFoundError("the server does not have this file; retention may have removed it");
  }
  RETURN_IF_ERROR(fd.status());
  ASSIGN_OR_RETURN(const int64_t size, FileSize(fd->get()));
  if (offset < 0 || offset > size) return absl::OutOfRangeError("the offset is outside the blob");
  Sha256 hash;
  RETURN_IF_ERROR(StreamFile(fd->get(), offset, [&](absl::string_view piece) {
    if (offset == 0) hash.Update(piece);
    return sink(piece);
  }));
  if (offset != 0 || hash.Finish() == sha256) return absl::OkStatus();
  DropDamaged(PathOf(sha256));
  return absl::DataLossError(
      "the server's copy of this file was damaged and has been dropped; the next run will build "
      "it again");
}

absl::StatusOr<Bytes> BlobStore::Remove(const std::string& sha256,
                                        const std::function<absl::StatusOr<bool>()>& is_kept) {
  const Path doomed = UploadPath(RandomHex(32));
  {
    // A claim ends only after its result is committed, so under the lock one of the two shows.
    const std::scoped_lock lock(mutex_);
    if (claims_.contains(sha256) || !Exists(PathOf(sha256))) return Bytes();
    ASSIGN_OR_RETURN(const bool kept, is_kept());
    if (kept) return Bytes();
    RETURN_IF_ERROR(Rename(PathOf(sha256), doomed));
  }
  // Unlinking gigabytes is slow, so it is done outside the lock.
  const Bytes size(SizeOf(doomed).value_or(0));
  RETURN_IF_ERROR(RemoveTree(doomed));
  return size;
}

std::vector<std::string> BlobStore::Sweep(absl::Time now) {
  const absl::Time cutoff = now - kClaimTime;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(claims_, [cutoff](const auto& claim) { return claim.second < cutoff; });
  }
  for (const Path& path : OlderThan(root_ / "uploads", cutoff)) unlink(path.c_str());
  std::vector<std::string> digests;
  for (const Path& path : OlderThan(root_ / "sha256", cutoff)) digests.push_back(path.filename());
  return digests;
}

}  // namespace buildml::server
