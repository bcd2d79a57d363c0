#include "common/registry/download.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace buildml::registry {
namespace {

constexpr Bytes kMostAhead = MiB(2);
constexpr std::chrono::milliseconds kCancelCheck(100);

class Download {
 public:
  Download(Repository& from, const std::string& digest)
      : thread_([this, &from, digest] { Receive(from, digest); }) {}
  ~Download() {
    {
      const std::lock_guard lock(mutex_);
      abandoned_ = true;
    }
    changed_.notify_all();
    thread_.join();
  }

  // What has come since the last call, or nothing if that takes a while. Empty at the end.
  std::optional<absl::StatusOr<std::string>> Next() {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, kCancelCheck, [this] { return !buffer_.empty() || end_; })) {
      return std::nullopt;
    }
    if (end_ && !end_->ok()) return absl::StatusOr<std::string>(*end_);
    changed_.notify_all();
    return absl::StatusOr<std::string>(std::exchange(buffer_, ""));
  }

 private:
  void Receive(Repository& from, const std::string& digest) {
    absl::Status status = from.GetBlob(
        digest, [this](absl::string_view piece) { return Keep(piece); },
        [this] { return abandoned_.load(); });
    const std::lock_guard lock(mutex_);
    end_ = std::move(status);
    changed_.notify_all();
  }

  absl::Status Keep(absl::string_view piece) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return abandoned_ || std::ssize(buffer_) < kMostAhead.count(); });
    if (abandoned_) return absl::CancelledError("cancelled");
    buffer_.append(piece.data(), piece.size());
    changed_.notify_all();
    return absl::OkStatus();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string buffer_;
  std::optional<absl::Status> end_;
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
