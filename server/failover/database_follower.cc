#include "server/failover/database_follower.h"

#include <fcntl.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/api/data_folder.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/status.h"

namespace buildml::server::failover {
namespace {

// How long Litestream may stand still behind the copy, on top of the time between its looks.
constexpr absl::Duration kStallLimit = absl::Seconds(10);
constexpr int kMostRestores = 3;

}  // namespace

uint64_t LastTransactionOf(absl::string_view key) {
  uint64_t last = 0;
  const bool is_named = absl::ConsumeSuffix(&key, ".ltx") &&
                        absl::SimpleHexAtoi(key.substr(key.rfind('-') + 1), &last);
  return is_named ? last : 0;
}

DatabaseFollower::DatabaseFollower(Settings settings, const Folder& folder)
    : settings_(std::move(settings)),
      bucket_(settings_.bucket),
      data_dir_(folder.data_dir()),
      work_dir_(folder.path() / "followed"),
      database_(work_dir_ / kDatabaseFile) {}

uint64_t DatabaseFollower::Position() const {
  const std::string text = ReadFile(database_.string() + "-txid").value_or("");
  uint64_t position = 0;
  return absl::SimpleHexAtoi(absl::StripAsciiWhitespace(text), &position) ? position : 0;
}

// Every transaction has a file in level 0, and Litestream never deletes the last of these.
absl::StatusOr<uint64_t> DatabaseFollower::ReadEnd() const {
  const std::string level = copy_ + "/0000/";
  uint64_t end = known_end_;
  const auto note = [&end](const s3::Object& object) {
    if (object.size > 0) end = std::max(end, LastTransactionOf(object.key));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(bucket_.List(level, note, absl::StrFormat("%s%016x", level, known_end_)));
  if (end > 0) return end;
  return absl::DataLossError(absl::StrCat("the copy in ", bucket_.name(), copy_, " is gone"));
}

absl::Status DatabaseFollower::DeleteEmptyFiles() const {
  return bucket_.List(copy_ + "/", [this](const s3::Object& object) {
    const bool is_empty = object.size == 0 && LastTransactionOf(object.key) > 0;
    return is_empty ? bucket_.Delete(object.key) : absl::OkStatus();
  });
}

absl::Status DatabaseFollower::KeepRunning(const std::string& copy, uint64_t end) {
  std::error_code ignored;
  const std::filesystem::file_time_type changed = last_write_time(database_, ignored);
  const uint64_t position = Position();
  if (std::exchange(changed_, changed) != changed || position == 0 || position >= end) {
    progress_at_ = SteadyNow();
  }
  if (copy == copy_ && litestream_ != nullptr) {
    const bool is_stuck = SteadyNow() - progress_at_ > kStallLimit + settings_.interval;
    if (!is_stuck && !litestream_->HasEnded()) return absl::OkStatus();
    LogWarning("restoring the database again, since Litestream has stopped following ", copy);
  }
  litestream_.reset();
  if (std::exchange(copy_, copy) != copy) known_end_ = 0;
  ++starts_;
  const std::string interval = absl::FormatDuration(settings_.interval);
  ASSIGN_OR_RETURN(litestream_,
                   Litestream::Start(settings_, work_dir_, database_, copy,
                                     {"restore", "-f", "-follow-interval", interval, database_}));
  return absl::OkStatus();
}

absl::StatusOr<bool> DatabaseFollower::Follow(const std::string& copy) {
  if (copy != copy_ || SteadyNow() >= next_check_) {
    next_check_ = SteadyNow() + kStallLimit;
    RETURN_IF_ERROR(KeepRunning(copy, known_end_));
  }
  const uint64_t earlier_end = known_end_;
  ASSIGN_OR_RETURN(known_end_, ReadEnd());
  return Position() >= (earlier_end == 0 ? known_end_ : earlier_end);
}

absl::Status DatabaseFollower::Install(const std::string& copy,
                                       const std::function<bool()>& cancelled) {
  starts_ = 0;
  RETURN_IF_ERROR(Follow(copy).status());
  while (!cancelled()) {
    if (Position() >= known_end_) {
      // A late upload of the old holder's could have been half applied, so the end is read again
      // once nothing writes to the database any more.
      litestream_.reset();
      ASSIGN_OR_RETURN(known_end_, ReadEnd());
      if (Position() >= known_end_) {
        ASSIGN_OR_RETURN(const Fd file, OpenFile(database_, O_RDONLY));
        RETURN_IF_ERROR(SyncFile(file.get()));
        RETURN_IF_ERROR(Rename(database_, data_dir_ / kDatabaseFile));
        RETURN_IF_ERROR(SyncDirectory(data_dir_));
        return RemoveTree(work_dir_);
      }
    }
    if (litestream_ != nullptr && litestream_->HasEnded()) RETURN_IF_ERROR(DeleteEmptyFiles());
    RETURN_IF_ERROR(KeepRunning(copy, known_end_));
    if (starts_ > kMostRestores) {
      return absl::DataLossError(absl::StrCat("Litestream cannot restore ", bucket_.name(), copy));
    }
    absl::SleepFor(absl::Milliseconds(20));
  }
  return absl::CancelledError("cancelled");
}

}  // namespace buildml::server::failover
