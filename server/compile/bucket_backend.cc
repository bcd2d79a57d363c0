// Entries as objects in an S3 bucket.

#include <fcntl.h>

#include "absl/functional/function_ref.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "server/compile/backend.h"
#include "server/compile/entry.h"
#include "server/storage/blobs/read_ahead.h"

namespace buildml::server::compile {
namespace {

constexpr char kKeyPrefix[] = "compile/";
constexpr absl::Duration kPauseAfterOutage = absl::Seconds(5);

class BucketBackend final : public Backend {
 public:
  explicit BucketBackend(const s3::Settings& settings) : bucket_(settings) {}

  absl::Status Put(const std::string& path, const Path& file) override {
    ASSIGN_OR_RETURN(const Fd fd, OpenFile(file, O_RDONLY));
    ASSIGN_OR_RETURN(const int64_t size, FileSize(fd.get()));
    return UnlessDown([&] { return bucket_.PutFile(kKeyPrefix + path, fd.get(), size); });
  }

  absl::StatusOr<BlobReader::Fetch> Open(const std::string& path, int64_t size) override {
    return [this, read = ReadAhead(bucket_, kKeyPrefix + path, size)](
               int64_t offset, size_t length) mutable -> absl::StatusOr<std::string> {
      if (offset > 0) return read(offset, length);
      absl::StatusOr<std::string> bytes;
      RETURN_IF_ERROR(UnlessDown([&] { return (bytes = read(offset, length)).status(); }));
      return bytes;
    };
  }

  // Only a copy of the whole object would change its time.
  void RecordUse(const std::string& /*path*/) override {}

  absl::Status Delete(const std::string& path) override {
    return bucket_.Delete(kKeyPrefix + path);
  }

  absl::Status List(const Visitor& visit) override {
    return bucket_.List(kKeyPrefix, [&visit](const s3::Object& object) {
      return visit(std::string(absl::StripPrefix(object.key, kKeyPrefix)), object.size,
                   object.modified);
    });
  }

  absl::Status DropUnfinished(absl::Time time) override {
    ASSIGN_OR_RETURN(const std::vector<s3::Upload> uploads, bucket_.ListUploads(kKeyPrefix));
    for (const s3::Upload& upload : uploads) {
      const std::optional<Entry> entry = Entry::FromPath(absl::StripPrefix(upload.key, kKeyPrefix));
      if (entry && entry->written < time) RETURN_IF_ERROR(bucket_.Abort(upload));
    }
    return absl::OkStatus();
  }

 private:
  // Calls `request`, or repeats the error of an outage that was seen a moment ago, so that not
  // every compile waits for its own time-out.
  absl::Status UnlessDown(absl::FunctionRef<absl::Status()> request) {
    if (const absl::MutexLock lock(&mutex_); SteadyNow() < pause_end_) return outage_;
    absl::Status status = request();
    if (absl::IsUnavailable(status) && !s3::IsRefusal(status)) {
      const absl::MutexLock lock(&mutex_);
      outage_ = status;
      pause_end_ = SteadyNow() + kPauseAfterOutage;
    }
    return status;
  }

  const s3::Bucket bucket_;
  absl::Mutex mutex_;
  absl::Status outage_ ABSL_GUARDED_BY(mutex_);
  absl::Time pause_end_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace

std::unique_ptr<Backend> MakeBucketBackend(const s3::Settings& settings) {
  return std::make_unique<BucketBackend>(settings);
}

}  // namespace buildml::server::compile
