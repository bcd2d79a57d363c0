#include "server/runs/commands/run_streams.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/api/steps.h"
#include "common/api/terms.h"
#include "common/base/text.h"
#include "common/pipeline/selector.h"
#include "server/runs/commands/step_log.h"
#include "server/storage/db/runs.h"

namespace buildml::server {
namespace {

constexpr size_t kLogMessageBytes = size_t{256} << 10;

// Sends a run in rounds. A round has the jobs that changed since the one before, and ends with the
// message that carries the run itself.
class WatchStream final : public MessageStream<v1::WatchRunResponse> {
 public:
  WatchStream(RunFeeds& feeds, v1::WatchRunRequest request)
      : request_(std::move(request)), feed_(feeds, RunId{request_.run_id()}) {}

  absl::StatusOr<Sequel> Next(Follower& follower, size_t room,
                              std::optional<v1::WatchRunResponse>& message) override {
    if (round_.run == nullptr) {
      follower.Listen(RunTopic(request_.run_id()));
      ASSIGN_OR_RETURN(RunFeeds::Snapshot latest, feed_.Latest());
      if (latest.version == sent_version_) return Sequel::kMoreAfterNews;
      round_ = std::move(latest);
      next_job_ = request_.run_only() ? round_.jobs : 0;
    }
    message.emplace();
    for (size_t bytes = 0;; ++next_job_) {
      next_job_ = feed_.NextChanged(next_job_, round_.jobs, sent_version_);
      if (next_job_ == round_.jobs) break;
      if (bytes > room) return Sequel::kMore;
      ASSIGN_OR_RETURN(const std::shared_ptr<const v1::Job> job, feed_.Job(next_job_));
      bytes += (*message->add_jobs() = *job).ByteSizeLong();
    }
    *message->mutable_run() = *round_.run;
    sent_version_ = std::exchange(round_, {}).version;
    return HasEnded(message->run().state()) ? Sequel::kEnd : Sequel::kMoreAfterNews;
  }

 private:
  const v1::WatchRunRequest request_;
  RunFeeds::Subscription feed_;
  int64_t sent_version_ = -1;
  // The run as the present round found it. Empty between rounds.
  RunFeeds::Snapshot round_;
  int next_job_ = 0;
};

// The latest helper of `attempt` whose id or agent is `name`.
absl::StatusOr<const v1::Attempt*> FindHelper(const v1::Attempt& attempt, const std::string& name) {
  for (auto helper = attempt.helpers().rbegin(); helper != attempt.helpers().rend(); ++helper) {
    if (helper->id() == name || helper->agent() == name) return &*helper;
  }
  return absl::NotFoundError(absl::StrCat("attempt ", attempt.number(),
                                          " has had no helper with the agent or id ", Quote(name)));
}

class LogStream final : public MessageStream<v1::ReadLogResponse> {
 public:
  LogStream(RunFeeds& feeds, const LogStore& logs, v1::ReadLogRequest request, int index)
      : logs_(logs),
        request_(std::move(request)),
        index_(index),
        feed_(feeds, RunId{request_.run_id()}),
        number_(request_.attempt()),
        offset_(request_.offset()) {}

  absl::StatusOr<Sequel> Next(Follower& follower, size_t room,
                              std::optional<v1::ReadLogResponse>& message) override {
    absl::StatusOr<Sequel> sequel = Advance(follower, room, message);
    // An error that follows the last bytes of a log comes again at the next call.
    if (!sequel.ok() && message) return Sequel::kMore;
    return sequel;
  }

 private:
  // How far the part that was asked for has been sent.
  enum class Progress : uint8_t { kBehind, kCaughtUp, kWholeStep };

  absl::StatusOr<Sequel> Advance(Follower& follower, size_t room,
                                 std::optional<v1::ReadLogResponse>& message) {
    follower.Listen(RunTopic(request_.run_id()));
    // Reads the job before its log, so that if the job is seen to have ended, the log read below is
    // complete.
    ASSIGN_OR_RETURN(const std::shared_ptr<const v1::Job> held,
                     feed_.Job(index_, /*reread=*/std::exchange(is_first_, false)));
    const v1::Job& job = *held;
    if (number_ < 0 || number_ > job.attempts_size()) {
      return absl::NotFoundError(
          absl::StrCat(job.name(), " has had ", Count(job.attempts_size(), "attempt")));
    }
    const int main = MainAttempt(job) == nullptr ? 0 : MainAttempt(job)->number();
    if (number_ == 0) number_ = main;
    if (number_ != 0) {
      ASSIGN_OR_RETURN(const v1::Attempt* const attempt, AttemptToRead(job));
      follower.Listen(LogTopic(attempt->id()));
      const absl::StatusOr<Progress> read = ReadAskedPart(*attempt, room, message);
      // An attempt that ended before its steps began is passed over, if another may follow it.
      const bool moves_on = request_.follow() && (number_ < main || !HasEnded(job.state()));
      const bool has_no_steps = !request_.step().empty() && StepsOf(*attempt).empty();
      if (!read.ok() && !(moves_on && has_no_steps)) return read.status();
      const Progress progress = read.value_or(Progress::kCaughtUp);
      if (progress == Progress::kBehind) return Sequel::kMore;
      if (progress == Progress::kWholeStep && !attempt->has_outcome()) return Sequel::kEnd;
      RETURN_IF_ERROR(CheckLogIsWhole(*attempt));
      if (!request_.helper().empty() && attempt->has_outcome()) return Sequel::kEnd;
    }
    if (!request_.follow()) return Sequel::kEnd;
    if (number_ < main) {
      ++number_;
      offset_ = 0;
      return Sequel::kMore;
    }
    return HasEnded(job.state()) ? Sequel::kEnd : Sequel::kMoreAfterNews;
  }

  // The job's attempt `number_`, or the helper of it that was asked for.
  absl::StatusOr<const v1::Attempt*> AttemptToRead(const v1::Job& job) const {
    const v1::Attempt* chosen = &job.attempts(number_ - 1);
    if (!request_.helper().empty()) {
      ASSIGN_OR_RETURN(chosen, FindHelper(*chosen, request_.helper()));
    }
    if (!chosen->expired()) return chosen;
    return absl::NotFoundError(absl::StrCat("retention has removed the log of ", job.name()));
  }

  absl::Status CheckLogIsWhole(const v1::Attempt& attempt) const {
    if (!attempt.has_outcome()) return absl::OkStatus();
    const int64_t size = logs_.Size(attempt.id());
    if (size >= attempt.outcome().log_bytes()) return absl::OkStatus();
    return absl::NotFoundError(
        absl::StrCat("the server has only ", size, " of the ", attempt.outcome().log_bytes(),
                     " bytes of this log; `admin check` lists what is lost"));
  }

  absl::StatusOr<Progress> ReadAskedPart(const v1::Attempt& attempt, size_t room,
                                         std::optional<v1::ReadLogResponse>& message) {
    std::optional<LogRange> range = LogRange();
    if (!request_.step().empty()) {
      ASSIGN_OR_RETURN(range, RangeOfStep(attempt, request_.step()));
    }
    if (!range) {
      if (request_.follow()) return Progress::kCaughtUp;
      return absl::NotFoundError(StepsOf(attempt).empty()
                                     ? "the job has reported no steps yet; --follow waits for them"
                                     : "that step has not started; --follow waits for it");
    }
    const int64_t size = std::min({logs_.Size(attempt.id()), range->end, last_offset_});
    if (!request_.follow()) last_offset_ = size;
    offset_ = std::max(offset_ < 0 ? size + offset_ : offset_, range->start);
    if (offset_ < size) {
      const auto most = static_cast<int64_t>(std::min(room, kLogMessageBytes));
      ASSIGN_OR_RETURN(message, ReadPiece(attempt, *range, std::min(size, offset_ + most)));
    }
    if (message) offset_ += std::ssize(message->data());
    if (message && offset_ < size) return Progress::kBehind;
    return offset_ >= range->end ? Progress::kWholeStep : Progress::kCaughtUp;
  }

  // The bytes of `range` from `offset_` to `end` at most, if any of them are known to lie in it.
  absl::StatusOr<std::optional<v1::ReadLogResponse>> ReadPiece(const v1::Attempt& attempt,
                                                               const LogRange& range,
                                                               int64_t end) const {
    v1::ReadLogResponse piece;
    piece.set_attempt(number_);
    piece.set_offset(offset_);
    if (request_.with_times()) {
      end = logs_.ReadTimes(attempt.id(), offset_, end, *piece.mutable_times());
    }
    ASSIGN_OR_RETURN(*piece.mutable_data(), logs_.Read(attempt.id(), offset_, end - offset_));
    piece.mutable_data()->resize(range.Within(offset_, piece.data()));
    if (piece.data().empty()) return std::nullopt;
    return piece;
  }

  const LogStore& logs_;
  const v1::ReadLogRequest request_;
  const int index_;
  RunFeeds::Subscription feed_;
  bool is_first_ = true;
  // The attempt that is being read, and how far.
  int number_;
  int64_t offset_;
  // Where a call that does not follow stops: the log's end as the call found it.
  int64_t last_offset_ = std::numeric_limits<int64_t>::max();
};

}  // namespace

std::unique_ptr<MessageStream<v1::WatchRunResponse>> RunStreams::WatchRun(
    const v1::WatchRunRequest& request) {
  return std::make_unique<WatchStream>(feeds_, request);
}

absl::StatusOr<std::unique_ptr<MessageStream<v1::ReadLogResponse>>> RunStreams::ReadLog(
    const v1::ReadLogRequest& request) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names,
                   readers_.Get(ReadJobNames, RunId{request.run_id()}));
  ASSIGN_OR_RETURN(const int index, pipeline::SelectJob(names, request.job()));
  return std::make_unique<LogStream>(feeds_, logs_, request, index);
}

}  // namespace buildml::server
