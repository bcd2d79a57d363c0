#include "common/registry/download.h"

#include <atomic>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "common/base/condition_variable.h"
#include "common/base/status.h"

namespace buildml::registry {
namespace {

constexpr Bytes kMostAhead = MiB(2);
constexpr absl::Duration kCancelCheck = absl::Milliseconds(100);

class Download {
 public:
  Download(Repository& from, const std::string& digest)
      : thread_([this, &from, digest] { Receive(from, digest); }) {}
  ~Download() {
    {
      const absl::MutexLock lock(&mutex_);
      abandoned_ = true;
    }
    changed_.SignalAll();
    thread_.join();
  }

  // The bytes received since the last call: nullopt if none came within kCancelCheck, and an empty
  // string at the end of the blob.
  std::optional<absl::StatusOr<std::string>> Next() {
    const absl::MutexLock lock(&mutex_);
    if (buffer_.empty() && !end_) changed_.WaitWithTimeout(&mutex_, kCancelCheck);
    if (buffer_.empty() && !end_) return std::nullopt;
    if (end_ && !end_->ok()) return absl::StatusOr<std::string>(*end_);
    changed_.SignalAll();
    return absl::StatusOr<std::string>(std::exchange(buffer_, ""));
  }

 private:
  void Receive(Repository& from, const std::string& digest) {
    absl::Status status = from.GetBlob(
        digest, [this](absl::string_view piece) { return Keep(piece); },
        [this] { return abandoned_.load(); });
    const absl::MutexLock lock(&mutex_);
    end_ = std::move(status);
    changed_.SignalAll();
  }

  absl::Status Keep(absl::string_view piece) {
    const absl::MutexLock lock(&mutex_);
    while (!abandoned_ && std::ssize(buffer_) >= kMostAhead.count()) changed_.Wait(&mutex_);
    if (abandoned_) return absl::CancelledError("cancelled");
    buffer_.append(piece.data(), piece.size());
    changed_.SignalAll();
    return absl::OkStatus();
  }

  absl::Mutex mutex_;
  ConditionVariable changed_;
  std::string buffer_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> abandoned_ = false;
  std::thread thread_;
};

http::ByteSource Stream(Repository& from, const std::string& digest,
                        const std::function<bool()>& cancelled) {
  return [download = std::make_shared<Download>(from, digest),
          cancelled]() -> absl::StatusOr<std::string> {
    while (!cancelled || !cancelled()) {
      if (auto piece = download->Next()) return *std::move(piece);
    }
    return absl::CancelledError("cancelled");
  };
}

}  // namespace

Source RepositorySource(Repository& from, const Repository& to,
                        const std::function<bool()>& cancelled) {
  return {.name = absl::StrCat(from.host(), "/", from.name()),
          .manifest = [&from](const std::string& digest) { return from.GetManifest(digest); },
          .blob = [&from, cancelled](
                      const std::string& digest) { return Stream(from, digest, cancelled); },
          .mount_from = from.host() == to.host() ? from.name() : ""};
}

}  // namespace buildml::registry
