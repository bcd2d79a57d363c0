#include "common/api/blob_batch.h"

#include <fcntl.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/status.h"

namespace buildml {

BatchedDownloads::BatchedDownloads(std::vector<const v1::File*> files, Fetch fetch, Filter is_held)
    : files_(std::move(files)), fetch_(std::move(fetch)), is_held_(std::move(is_held)) {}

const std::string* BatchedDownloads::Find(size_t index) {
  const v1::File& file = *files_[index];
  if (!IsSmallFile(file)) return nullptr;
  if (index >= end_) FetchFrom(index);
  const auto found = batch_.find(file.sha256());
  return found == batch_.end() ? nullptr : &found->second;
}

void BatchedDownloads::FetchFrom(size_t first) {
  batch_.clear();
  BlobSizes sizes;
  Bytes total;
  size_t count = 0;
  for (end_ = first; end_ < files_.size(); ++end_) {
    const v1::File& file = *files_[end_];
    if (!IsSmallFile(file) || (end_ > first && is_held_ && is_held_(file))) continue;
    if (!sizes.contains(file.sha256())) {
      if (sizes.size() == kMaxBatchBlobs || total + Bytes(file.size()) > kMaxBatchBytes) break;
      sizes[file.sha256()] = file.size();
      total += Bytes(file.size());
    }
    ++count;
  }
  if (end_ == files_.size() && count < kFewestBatchedFiles) return;
  batch_ = fetch_(sizes).value_or(BlobBytes());
  std::erase_if(batch_, [](const auto& blob) { return Sha256Hex(blob.second) != blob.first; });
}

Path PartialPath(const v1::File& file, const Path& destination) {
  return destination.parent_path() /
         absl::StrCat(".", file.sha256(), file.executable() ? ".x" : "", ".part");
}

absl::Status WriteBlob(const v1::File& file, const std::string& bytes, const Path& destination) {
  const Path partial = PartialPath(file, destination);
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(partial, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW,
                                         file.executable() ? 0777 : 0666));
  absl::Status status = Annotate(WriteAll(fd.get(), bytes), destination.string());
  if (status.ok()) status = Rename(partial, destination);
  if (!status.ok()) unlink(partial.c_str());
  return status;
}

}  // namespace buildml
