#include "agent/attempt/log_shipper.h"

#include <fcntl.h>

#include <algorithm>
#include <utility>

#include "agent/setup/retry.h"
#include "common/api/log_times.h"
#include "common/base/log.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

constexpr int64_t kMaxPiece = MiB(1).count();

}  // namespace

LogShipper::LogShipper(std::string attempt_id, const AttemptFolder& folder, Server& server,
                       const Interrupt& stop, const Interrupt& detach)
    : attempt_id_(std::move(attempt_id)),
      log_(folder.log()),
      times_(folder.log_times()),
      server_(server),
      stop_(stop),
      detach_(detach) {}

LogShipper::~LogShipper() { Finish(); }

void LogShipper::Wake() {
  const absl::MutexLock lock(&mutex_);
  grown_ = true;
  if (!complete_ && !thread_.joinable()) thread_ = std::thread([this] { Run(); });
  changed_.Signal();
}

void LogShipper::Recheck() {
  const absl::MutexLock lock(&mutex_);
  grown_ = recheck_ = true;
  changed_.Signal();
}

int64_t LogShipper::Finish() {
  {
    const absl::MutexLock lock(&mutex_);
    if (std::exchange(complete_, true)) return sent_;
    changed_.Signal();
  }
  if (thread_.joinable()) {
    thread_.join();
  } else if (std::error_code error; std::filesystem::file_size(log_, error) > 0 && !error) {
    Run();
  }
  return sent_;
}

void LogShipper::Run() {
  const auto is_temporary = [this](const absl::Status& status) {
    return IsOutage(status) || (absl::IsResourceExhausted(status) && !stop_.raised());
  };
  for (bool complete = false; !complete;) {
    bool recheck = false;
    {
      const absl::MutexLock lock(&mutex_);
      while (!grown_ && !complete_) changed_.Wait(&mutex_);
      grown_ = false;
      complete = complete_;
      recheck = std::exchange(recheck_, false);
    }
    const absl::Status status = Retry(
        detach_, [&] { return CatchUp(complete, recheck); }, is_temporary);
    if (complete && !status.ok() && !detach_.raised()) {
      LogWarning("the log of attempt ", attempt_id_, " is cut short: ", status.message());
    }
  }
}

absl::Status LogShipper::CatchUp(bool complete, bool recheck) {
  ASSIGN_OR_RETURN(const Fd file, OpenFile(log_, O_RDONLY | O_CREAT, 0600));
  ASSIGN_OR_RETURN(const int64_t size, FileSize(file.get()));
  for (bool ended = !complete && !recheck; sent_ < size || !ended;) {
    RETURN_IF_ERROR(detach_.Check());
    v1::AppendLogRequest request;
    const int64_t most = std::clamp<int64_t>(size - sent_, 0, kMaxPiece);
    const int64_t length =
        ReadLogTimes(times_, sent_, sent_ + most, *request.mutable_times()) - sent_;
    request.set_attempt_id(attempt_id_);
    request.set_offset(sent_);
    ASSIGN_OR_RETURN(*request.mutable_data(), ReadAt(file.get(), sent_, length));
    request.set_last(complete && sent_ + length >= size);
    ASSIGN_OR_RETURN(const int64_t held, server_.AppendLog(request));
    if (length > 0 && held == sent_) return absl::OutOfRangeError("the server takes no more of it");
    sent_ = held;
    ended = !complete || request.last();
  }
  return absl::OkStatus();
}

}  // namespace buildml::agent
