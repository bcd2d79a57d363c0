#include "server/storage/blobs/blob_batches.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "common/base/digest.h"
#include "common/base/parallel.h"
#include "common/base/status.h"

namespace buildml::server {

absl::Status BlobBatches::Write(const std::map<std::string, absl::string_view>& blobs,
                                const Cancelled& cancelled) {
  const std::vector<std::pair<std::string, absl::string_view>> list(blobs.begin(), blobs.end());
  std::atomic<bool> contended = false;
  RETURN_IF_ERROR(ForEach(list.size(), cancelled, [&](size_t index) {
    absl::Status status = WriteOne(list[index].first, list[index].second);
    if (!absl::IsAborted(status)) return status;
    contended = true;
    return absl::OkStatus();
  }));
  return contended ? absl::AbortedError("another upload of one of these blobs is under way")
                   : absl::OkStatus();
}

absl::Status BlobBatches::WriteOne(const std::string& sha256, absl::string_view bytes) {
  // The bytes of a blob that is stored are checked too, since sending them earns the right to name
  // it.
  if (Sha256Hex(bytes) != sha256) return absl::DataLossError("the bytes do not have that SHA-256");
  ASSIGN_OR_RETURN(const BlobStore::Progress held, store_.ProtectUpload(sha256));
  if (held.stored) return absl::OkStatus();
  std::optional<std::string> piece(bytes);
  return store_.Write(sha256, std::ssize(bytes), 0,
                      [&piece] { return std::exchange(piece, std::nullopt); });
}

absl::StatusOr<std::map<std::string, std::string>> BlobBatches::Read(
    const std::map<std::string, int64_t>& sizes, const Cancelled& cancelled) {
  const std::vector<std::pair<std::string, int64_t>> list(sizes.begin(), sizes.end());
  std::vector<std::optional<std::string>> read(list.size());
  RETURN_IF_ERROR(ForEach(list.size(), cancelled, [&](size_t index) {
    absl::StatusOr<BlobReader> reader = store_.Open(list[index].first, BlobStore::Reading::kWhole);
    // Gives up on an outage, which every other blob would wait for too.
    if (absl::IsUnavailable(reader.status())) return reader.status();
    if (!reader.ok() || reader->size() != list[index].second) return absl::OkStatus();
    std::string bytes;
    const ByteSink keep = [&bytes](absl::string_view piece) {
      bytes.append(piece.data(), piece.size());
      return absl::OkStatus();
    };
    if (reader->Stream(0, reader->size(), keep).ok()) read[index] = std::move(bytes);
    return absl::OkStatus();
  }));
  std::map<std::string, std::string> blobs;
  for (size_t index = 0; index < list.size(); ++index) {
    if (read[index]) blobs[list[index].first] = *std::move(read[index]);
  }
  return blobs;
}

absl::Status BlobBatches::ForEach(size_t count, const Cancelled& cancelled,
                                  const std::function<absl::Status(size_t)>& work) {
  int spare = spare_threads_;
  int taken = 0;
  // Takes half of what is left at most, so that a later batch finds some too.
  do {
    taken = std::min({spare / 2, kBatchThreads - 1, static_cast<int>(count)});
  } while (!spare_threads_.compare_exchange_weak(spare, spare - taken));
  absl::Status status = InParallel(count, taken + 1, [&](size_t index) {
    return cancelled() ? absl::CancelledError("cancelled") : work(index);
  });
  spare_threads_ += taken;
  return status;
}

}  // namespace buildml::server
