// Reading trees of files as streams, and writing compressed blobs, in bounded memory.

#ifndef AGENT_ENGINE_COMMIT_IMAGE_TAR_H_
#define AGENT_ENGINE_COMMIT_IMAGE_TAR_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "agent/os/interrupt.h"
#include "common/base/file.h"
#include "common/base/subprocess.h"

struct archive_entry;

namespace buildml::agent {

// The entries of a tar file or a folder, parents first. Not thread-safe.
class EntryReader {
 public:
  // Reads a tar file, compressed or not.
  static absl::StatusOr<EntryReader> OfFile(const Path& file, const Cancelled& cancelled);
  // Reads the tar file that `command` prints. Its standard error goes to the file `errors`.
  static absl::StatusOr<EntryReader> OfCommand(const Command& command, const Path& errors,
                                               const Cancelled& cancelled);
  // Reads the tree under `folder`. Follows no symlink, and leaves out sockets.
  static absl::StatusOr<EntryReader> OfFolder(const Path& folder, const Cancelled& cancelled);
  EntryReader(EntryReader&& other) noexcept;
  ~EntryReader();

  // The next entry, which lasts until the next call, or null at the end. Its path and that of its
  // hard link have no "./" before them and no "/" after; the top folder's is ".".
  absl::StatusOr<archive_entry*> Next();
  // The content of the entry that Next returned.
  absl::Status Read(const ByteSink& sink);

 private:
  struct State;
  explicit EntryReader(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

struct Blob {
  // Both are "sha256:…".
  std::string digest;
  std::string uncompressed_digest;
  int64_t size = 0;
};

// Writes what `produce` gives its sink to a gzip file in `folder`, named for its digest. The same
// bytes always give the same file.
absl::StatusOr<Blob> WriteGzipBlob(const Path& folder,
                                   const std::function<absl::Status(const ByteSink&)>& produce);

// Writes a tar file to a sink. Not thread-safe.
class TarWriter {
 public:
  explicit TarWriter(ByteSink sink);
  ~TarWriter();

  absl::Status Begin(archive_entry* entry);
  // Writes the next bytes of the entry last given to Begin.
  absl::Status Write(absl::string_view bytes);
  absl::Status Close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_COMMIT_IMAGE_TAR_H_
