#include "server/compile/upload.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "server/storage/blobs/disk_space.h"

namespace buildml::server::compile {
namespace {

// The free space is checked again after each step of this size, since uploads that each fitted at
// their start may not fit together.
constexpr int64_t kDiskCheckStep = MiB(1).count();

}  // namespace

absl::Status Upload::Begin() {
  if (rules_.size.value_or(0) < 0) return absl::InvalidArgumentError("the size is negative");
  RETURN_IF_ERROR(CheckSize(rules_.size.value_or(0)));
  RETURN_IF_ERROR(MakeDirectories(file_.parent_path()));
  RETURN_IF_ERROR(CheckDisk());
  ASSIGN_OR_RETURN(fd_, OpenFile(file_, O_WRONLY | O_CREAT | O_EXCL, 0600));
  return absl::OkStatus();
}

absl::Status Upload::Append(absl::string_view bytes) {
  const int64_t total = size_ + std::ssize(bytes);
  if (total > rules_.size.value_or(total)) {
    return absl::InvalidArgumentError("the entry is longer than its stated size");
  }
  RETURN_IF_ERROR(CheckSize(total));
  if (total / kDiskCheckStep != size_ / kDiskCheckStep) RETURN_IF_ERROR(CheckDisk());
  RETURN_IF_ERROR(Annotate(WriteAll(fd_.get(), bytes), "the server's compiler cache"));
  hash_.Update(bytes);
  size_ = total;
  return absl::OkStatus();
}

absl::StatusOr<std::string> Upload::Finish() {
  if (size_ < rules_.size.value_or(0)) {
    return absl::InvalidArgumentError("the entry is shorter than its stated size");
  }
  std::string sha256 = hash_.Finish();
  if (rules_.sha256.empty() || sha256 == rules_.sha256) return sha256;
  return absl::InvalidArgumentError(
      absl::StrCat("the entry's SHA-256 is ", sha256, ", which is not its key"));
}

absl::Status Upload::CheckSize(int64_t size) const {
  if (Bytes(size) <= rules_.max_size) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("an entry may hold up to ",
                                                   FormatBytes(rules_.max_size),
                                                   " (a tenth of compile_cache.max_size)"));
}

absl::Status Upload::CheckDisk() const {
  const std::optional<DiskSpace> space = SpaceAt(file_.parent_path());
  const Bytes to_come(rules_.size.value_or(size_) - size_);
  if (!space || space->free - to_come >= rules_.disk_floor) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the server's disk has no room for the entry: ", FormatBytes(space->free),
                   " is free, and the compiler cache leaves ", FormatBytes(rules_.disk_floor)));
}

}  // namespace buildml::server::compile
