#include "agent/engine/commit_image/tar.h"

#include <archive.h>
#include <archive_entry.h>

#include <cerrno>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "agent/os/files.h"
#include "agent/os/pipes.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr size_t kBufferSize = size_t{256} * 1024;
constexpr absl::Duration kLookAgain = absl::Milliseconds(100);

using Archive = std::unique_ptr<archive, decltype(&archive_free)>;

// Whether a libarchive result is an error. A warning is not: it warns of every name that is not
// ASCII, but keeps the name's bytes.
bool Failed(int64_t result) { return result < 0 && result != ARCHIVE_WARN; }

absl::Status ErrorOf(archive* handle) {
  return absl::UnknownError(Printable(absl::NullSafeStringView(archive_error_string(handle))));
}

std::string Relative(absl::string_view path, absl::string_view top) {
  absl::ConsumePrefix(&path, top);
  while (absl::ConsumePrefix(&path, "/") || absl::ConsumePrefix(&path, "./")) continue;
  absl::ConsumeSuffix(&path, "/");
  return path.empty() ? "." : std::string(path);
}

// A libarchive writer whose bytes go to a sink.
class SinkArchive {
 public:
  explicit SinkArchive(ByteSink sink) : sink_(std::move(sink)) {}
  SinkArchive(const SinkArchive&) = delete;
  SinkArchive& operator=(const SinkArchive&) = delete;
  // Makes further writes fail, or freeing the handle would pad an unfinished entry to its full
  // size, however large.
  ~SinkArchive() { status_.Update(absl::CancelledError()); }

  archive* get() const { return handle_.get(); }

  void Open() {
    archive_write_set_bytes_per_block(get(), kBufferSize);
    archive_write_set_bytes_in_last_block(get(), 1);
    status_ = Check(archive_write_open(get(), this, nullptr, Put, nullptr));
  }

  absl::Status Check(int64_t result) const {
    return status_.ok() && Failed(result) ? ErrorOf(get()) : status_;
  }

  absl::Status Write(absl::string_view bytes) const {
    return Check(archive_write_data(get(), bytes.data(), bytes.size()));
  }

 private:
  static la_ssize_t Put(archive* /*handle*/, void* context, const void* bytes, size_t size) {
    SinkArchive& self = *static_cast<SinkArchive*>(context);
    if (self.status_.ok()) self.status_ = self.sink_({static_cast<const char*>(bytes), size});
    return self.status_.ok() ? static_cast<la_ssize_t>(size) : -1;
  }

  ByteSink sink_;
  absl::Status status_;
  Archive handle_ = {archive_write_new(), archive_free};
};

}  // namespace

struct EntryReader::State {
  absl::Status OpenTar() {
    handle.reset(archive_read_new());
    archive_read_support_format_tar(handle.get());
    archive_read_support_format_empty(handle.get());
    archive_read_support_filter_gzip(handle.get());
    archive_read_support_filter_zstd(handle.get());
    return Check(archive_read_open(handle.get(), this, nullptr, Take, nullptr));
  }

  static la_ssize_t Take(archive* handle, void* context, const void** bytes) {
    State& self = *static_cast<State*>(context);
    *bytes = self.input_buffer.data();
    const int64_t size = self.ReadInput();
    if (size < 0) archive_set_error(handle, errno, "cannot read the archive");
    return size;
  }

  int64_t ReadInput() {
    while (!cancelled()) {
      if (!WaitForInput({input.get()}, kLookAgain).ready(0)) continue;
      const int64_t size = ReadInto(input.get(), input_buffer);
      input_ended = size == 0;
      return size;
    }
    return -1;
  }

  // Turns a libarchive result into a status. If the program that wrote the archive failed, returns
  // its error, which says more than libarchive's.
  absl::Status Check(int64_t result) {
    if (cancelled()) return absl::CancelledError("cancelled");
    if (!Failed(result)) return absl::OkStatus();
    if (input_ended) RETURN_IF_ERROR(AwaitProgram());
    return ErrorOf(handle.get());
  }

  absl::Status AwaitProgram() {
    if (!program) return absl::OkStatus();
    while (ReadInput() > 0) continue;
    std::optional<int> status;
    while (!status && !cancelled()) status = program->Wait(kLookAgain);
    if (!status) return absl::CancelledError("cancelled");
    if (*status == 0) return absl::OkStatus();
    const std::string said = ReadFile(errors, KiB(64)).value_or("");
    return absl::UnknownError(said.empty() ? absl::StrCat("it exited with status ", *status)
                                           : PrintableLines(absl::StripAsciiWhitespace(said)));
  }

  Cancelled cancelled;
  std::vector<char> input_buffer = std::vector<char>(kBufferSize);
  std::vector<char> content_buffer = std::vector<char>(kBufferSize);
  Fd input;
  bool input_ended = false;
  std::optional<Process> program;
  Path errors;
  // For a folder: its path, and the files with several names that were seen so far.
  std::string top;
  std::unique_ptr<archive_entry_linkresolver, decltype(&archive_entry_linkresolver_free)> links = {
      nullptr, archive_entry_linkresolver_free};
  Archive handle = {nullptr, archive_free};
};

EntryReader::EntryReader(std::unique_ptr<State> state) : state_(std::move(state)) {}
EntryReader::EntryReader(EntryReader&& other) noexcept = default;
EntryReader::~EntryReader() = default;

absl::StatusOr<EntryReader> EntryReader::OfFile(const Path& file, const Cancelled& cancelled) {
  auto state = std::make_unique<State>();
  state->cancelled = cancelled;
  ASSIGN_OR_RETURN(state->input, OpenToRead(file));
  RETURN_IF_ERROR(state->OpenTar());
  return EntryReader(std::move(state));
}

absl::StatusOr<EntryReader> EntryReader::OfCommand(const Command& command, const Path& errors,
                                                   const Cancelled& cancelled) {
  auto state = std::make_unique<State>();
  state->cancelled = cancelled;
  state->errors = errors;
  ASSIGN_OR_RETURN(const Fd said, OpenToOverwrite(errors));
  ASSIGN_OR_RETURN(Pipe pipe, Pipe::Create());
  ASSIGN_OR_RETURN(state->program,
                   Process::Start(command, {.out = pipe.write.get(), .err = said.get()}));
  pipe.write.Close();
  state->input = std::move(pipe.read);
  RETURN_IF_ERROR(state->OpenTar());
  return EntryReader(std::move(state));
}

absl::StatusOr<EntryReader> EntryReader::OfFolder(const Path& folder, const Cancelled& cancelled) {
  auto state = std::make_unique<State>();
  state->cancelled = cancelled;
  state->top = folder;
  state->links.reset(archive_entry_linkresolver_new());
  archive_entry_linkresolver_set_strategy(state->links.get(), ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE);
  state->handle.reset(archive_read_disk_new());
  archive_read_disk_set_behavior(state->handle.get(), ARCHIVE_READDISK_NO_ACL |
                                                          ARCHIVE_READDISK_NO_FFLAGS |
                                                          ARCHIVE_READDISK_NO_XATTR);
  RETURN_IF_ERROR(state->Check(archive_read_disk_open(state->handle.get(), folder.c_str())));
  return EntryReader(std::move(state));
}

absl::StatusOr<archive_entry*> EntryReader::Next() {
  archive_entry* entry = nullptr;
  do {
    const int result = archive_read_next_header(state_->handle.get(), &entry);
    RETURN_IF_ERROR(state_->Check(result));
    if (result == ARCHIVE_EOF) {
      RETURN_IF_ERROR(state_->AwaitProgram());
      return nullptr;
    }
  } while (archive_entry_filetype(entry) == AE_IFSOCK);
  const absl::string_view path = absl::NullSafeStringView(archive_entry_pathname(entry));
  archive_entry_copy_pathname(entry, Relative(path, state_->top).c_str());
  if (state_->links) {
    archive_read_disk_descend(state_->handle.get());
    archive_entry* spare = nullptr;
    archive_entry_linkify(state_->links.get(), &entry, &spare);
  } else if (const char* link = archive_entry_hardlink(entry); link != nullptr) {
    archive_entry_copy_hardlink(entry, Relative(link, "").c_str());
  }
  return entry;
}

absl::Status EntryReader::Read(const ByteSink& sink) {
  std::vector<char>& buffer = state_->content_buffer;
  while (true) {
    const la_ssize_t size = archive_read_data(state_->handle.get(), buffer.data(), buffer.size());
    RETURN_IF_ERROR(state_->Check(size < 0 ? ARCHIVE_FATAL : ARCHIVE_OK));
    if (size == 0) return absl::OkStatus();
    RETURN_IF_ERROR(sink({buffer.data(), static_cast<size_t>(size)}));
  }
}

absl::StatusOr<Blob> WriteGzipBlob(const Path& folder,
                                   const std::function<absl::Status(const ByteSink&)>& produce) {
  const Path partial = folder / "partial";
  ASSIGN_OR_RETURN(const Fd file, OpenToOverwrite(partial));
  Blob blob;
  Sha256 compressed;
  SinkArchive gzip([&](absl::string_view bytes) {
    compressed.Update(bytes);
    blob.size += std::ssize(bytes);
    return WriteAll(file.get(), bytes);
  });
  archive_write_set_format_raw(gzip.get());
  archive_write_add_filter_gzip(gzip.get());
  // Uses the fastest level: layers run to many gigabytes, and the usual level takes three times as
  // long to save a tenth.
  archive_write_set_options(gzip.get(), "gzip:!timestamp,gzip:compression-level=1");
  gzip.Open();
  const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                            archive_entry_free);
  archive_entry_set_filetype(entry.get(), AE_IFREG);
  RETURN_IF_ERROR(gzip.Check(archive_write_header(gzip.get(), entry.get())));

  Sha256 plain;
  RETURN_IF_ERROR(produce([&](absl::string_view bytes) {
    plain.Update(bytes);
    return gzip.Write(bytes);
  }));
  RETURN_IF_ERROR(gzip.Check(archive_write_close(gzip.get())));
  const std::string hex = compressed.Finish();
  RETURN_IF_ERROR(Rename(partial, folder / hex));
  blob.digest = "sha256:" + hex;
  blob.uncompressed_digest = "sha256:" + plain.Finish();
  return blob;
}

struct TarWriter::State : SinkArchive {
  using SinkArchive::SinkArchive;
};

TarWriter::TarWriter(ByteSink sink) : state_(std::make_unique<State>(std::move(sink))) {
  // Uses pax, because plain tar would round times to seconds, and build tools would take the tree
  // for changed.
  archive_write_set_format_pax(state_->get());
  archive_write_set_options(state_->get(), "pax:xattrheader=SCHILY");
  state_->Open();
}

TarWriter::~TarWriter() = default;

absl::Status TarWriter::Begin(archive_entry* entry) {
  archive_entry_unset_atime(entry);
  archive_entry_unset_ctime(entry);
  archive_entry_unset_birthtime(entry);
  archive_entry_sparse_clear(entry);
  return state_->Check(archive_write_header(state_->get(), entry));
}

absl::Status TarWriter::Write(absl::string_view bytes) { return state_->Write(bytes); }

absl::Status TarWriter::Close() { return state_->Check(archive_write_close(state_->get())); }

}  // namespace buildml::agent
