#include "agent/attempt/uploads.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "agent/os/files.h"
#include "agent/setup/retry.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

absl::StatusOr<Fd> OpenOutput(const OutputFile& output) {
  absl::StatusOr<Fd> file = output.Open();
  if (!file.ok()) return absl::InvalidArgumentError(file.status().message());
  return file;
}

}  // namespace

absl::Status Uploader::Send(const v1::File& file, int fd) const {
  return Retry(
      stop_, [&] { return deps_.server.Upload(file, fd, cancelled_); },
      [&, said = false](const absl::Status& error) mutable {
        if (absl::IsResourceExhausted(error) && !std::exchange(said, true)) {
          note_(absl::StrCat("waiting to upload ", Printable(file.path()), ": ", error.message()));
        }
        return IsOutage(error) || absl::IsResourceExhausted(error);
      });
}

std::vector<absl::Status> Uploader::SendOutputs(std::vector<OutputFile>& outputs,
                                                const SecretForms& secrets) const {
  std::vector<absl::Status> statuses(outputs.size());
  const bool batches = std::cmp_greater_equal(
      std::ranges::count_if(outputs, IsSmallFile, &OutputFile::file), kFewestBatchedFiles);
  BlobBytes batch;
  Bytes batch_size;
  // The indexes of the outputs that are in `batch`.
  std::vector<size_t> waiting;
  const auto finish = [&](size_t index, bool is_sent) {
    const OutputFile& output = outputs[index];
    if (!is_sent) statuses[index] = SendAlone(output);
    if (!statuses[index].ok()) return;
    deps_.stores.blobs.Put(output.file, output.source, output.disposable, cancelled_);
  };
  const auto flush = [&] {
    const bool is_sent = waiting.empty() || SendBatch(std::exchange(batch, {}));
    for (const size_t index : std::exchange(waiting, {})) finish(index, is_sent);
    batch_size = Bytes();
  };
  for (size_t index = 0; index < outputs.size(); ++index) {
    const v1::File& file = outputs[index].file;
    const bool is_batched = batches && IsSmallFile(file);
    std::string bytes;
    statuses[index] = Examine(outputs[index], secrets, is_batched ? &bytes : nullptr);
    if (!statuses[index].ok()) continue;
    if (!is_batched) {
      finish(index, /*is_sent=*/false);
      continue;
    }
    const Bytes size(file.size());
    if (batch.size() == kMaxBatchBlobs || batch_size + size > kMaxBatchBytes) flush();
    if (batch.try_emplace(file.sha256(), std::move(bytes)).second) batch_size += size;
    waiting.push_back(index);
  }
  flush();
  return statuses;
}

absl::Status Uploader::Examine(OutputFile& output, const SecretForms& secrets,
                               std::string* kept) const {
  RETURN_IF_ERROR(stop_.Check());
  ASSIGN_OR_RETURN(const Fd file, OpenOutput(output));
  std::optional<SecretScanner> scanner;
  if (!secrets.empty()) scanner.emplace(secrets);
  Sha256 hash;
  int64_t size = 0;
  const ByteSink take = [&](absl::string_view bytes) {
    if (const std::string found = scanner ? scanner->Scan(bytes) : ""; !found.empty()) {
      return absl::InvalidArgumentError("it holds " + found);
    }
    hash.Update(bytes);
    size += std::ssize(bytes);
    if (kept != nullptr && size <= output.file.size()) kept->append(bytes.data(), bytes.size());
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ScanFile(file.get(), cancelled_, take));
  if (size != output.file.size()) return absl::InvalidArgumentError("it changed while it was read");
  output.file.set_sha256(hash.Finish());
  return absl::OkStatus();
}

absl::Status Uploader::SendAlone(const OutputFile& output) const {
  ASSIGN_OR_RETURN(const Fd file, OpenOutput(output));
  return Send(output.file, file.get());
}

// False if the blobs must be sent one by one. Those calls resume where a batch cannot, and say
// which file is at fault.
bool Uploader::SendBatch(const BlobBytes& blobs) const {
  int retries = 4;
  return Retry(
             stop_, [&] { return deps_.server.UploadBatch(blobs, cancelled_); },
             [&retries](const absl::Status& error) { return IsOutage(error) && retries-- > 0; })
      .ok();
}

}  // namespace buildml::agent
