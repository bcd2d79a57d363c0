#include "server/runs/commands/run_streams.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "common/api/steps.h"
#include "common/api/terms.h"
#include "common/base/text.h"
#include "common/pipeline/selector.h"
#include "server/runs/commands/step_log.h"
#include "server/storage/db/runs.h"

namespace buildml::server {
namespace {

// The size at which a WatchRun message is split: well under the 4 MiB that gRPC clients accept by
// default.
constexpr size_t kWatchMessageBytes = size_t{1} << 20;
constexpr size_t kLogMessageBytes = size_t{256} << 10;

absl::Status Gone() { return absl::CancelledError("the caller has gone"); }

absl::Status AwaitNews(const Notifier& notifier, Notifier::Listener& listener,
                       const std::function<bool()>& is_gone) {
  // The timeout only serves to notice a caller that has left a quiet stream.
  while (!listener.Wait(absl::Seconds(1))) {
    if (notifier.closed()) return absl::UnavailableError("the server is stopping");
    if (is_gone()) return Gone();
  }
  return absl::OkStatus();
}

// Appends messages with everything that changed after `revision`, and advances `revision`. The last
// message carries the run itself.
absl::Status ReadNews(Database& database, const v1::WatchRunRequest& request, int64_t& revision,
                      std::vector<v1::WatchRunResponse>& messages) {
  const RunId id{request.run_id()};
  ASSIGN_OR_RETURN(const records::RunRecord record, ReadRun(database, id));
  if (record.revision() == revision) return absl::OkStatus();
  std::vector<int> changed;
  if (!request.run_only()) {
    ASSIGN_OR_RETURN(changed, JobsChangedAfter(database, id, revision));
  }
  messages.emplace_back();
  size_t bytes = 0;
  for (const int index : changed) {
    ASSIGN_OR_RETURN(records::JobRecord job, ReadJob(database, {id, index}));
    if (bytes > kWatchMessageBytes) {
      messages.emplace_back();
      bytes = 0;
    }
    bytes += job.job().ByteSizeLong();
    messages.back().add_jobs()->Swap(job.mutable_job());
  }
  *messages.back().mutable_run() = record.run();
  revision = record.revision();
  return absl::OkStatus();
}

// The latest helper of `attempt` whose id or agent is `name`.
absl::StatusOr<const v1::Attempt*> FindHelper(const v1::Attempt& attempt, const std::string& name) {
  for (auto helper = attempt.helpers().rbegin(); helper != attempt.helpers().rend(); ++helper) {
    if (helper->id() == name || helper->agent() == name) return &*helper;
  }
  return absl::NotFoundError(absl::StrCat("attempt ", attempt.number(),
                                          " has had no helper with the agent or id ", Quote(name)));
}

// Sends a range of a log from `offset` to its present end, and moves `offset` there. `attempt` is
// the job's attempt `number`, or a helper of it.
absl::Status SendLog(const LogStore& logs, const v1::Attempt& attempt, int number,
                     const LogRange& range, bool with_times, int64_t& offset,
                     const StreamWriter<v1::ReadLogResponse>& writer) {
  const int64_t size = std::min(logs.Size(attempt.id()), range.end);
  offset = std::max(offset < 0 ? size + offset : offset, range.start);
  v1::ReadLogResponse message;
  message.set_attempt(number);
  while (offset < size) {
    int64_t end = offset + std::min<int64_t>(size - offset, kLogMessageBytes);
    message.clear_times();
    if (with_times) end = logs.ReadTimes(attempt.id(), offset, end, *message.mutable_times());
    ASSIGN_OR_RETURN(*message.mutable_data(), logs.Read(attempt.id(), offset, end - offset));
    message.mutable_data()->resize(range.Within(offset, message.data()));
    if (message.data().empty()) break;
    message.set_offset(offset);
    if (!writer.send(message)) return Gone();
    offset += std::ssize(message.data());
  }
  return absl::OkStatus();
}

// Sends what `request` asks for of one attempt's log. Returns whether that is a step which has been
// sent whole.
absl::StatusOr<bool> SendAskedPart(const LogStore& logs, const v1::ReadLogRequest& request,
                                   const v1::Attempt& attempt, int number, int64_t& offset,
                                   const StreamWriter<v1::ReadLogResponse>& writer) {
  std::optional<LogRange> range = LogRange();
  if (!request.step().empty()) {
    ASSIGN_OR_RETURN(range, RangeOfStep(attempt, request.step()));
  }
  if (!range) {
    if (request.follow()) return false;
    return absl::NotFoundError(StepsOf(attempt).empty()
                                   ? "the job has reported no steps yet; --follow waits for them"
                                   : "that step has not started; --follow waits for it");
  }
  RETURN_IF_ERROR(SendLog(logs, attempt, number, *range, request.with_times(), offset, writer));
  return offset >= range->end;
}

}  // namespace

absl::Status RunStreams::WatchRun(const v1::WatchRunRequest& request,
                                  const StreamWriter<v1::WatchRunResponse>& writer) {
  Notifier::Listener listener(notifier_);
  listener.Listen(RunTopic(request.run_id()));
  for (int64_t revision = -1;;) {
    std::vector<v1::WatchRunResponse> messages;
    RETURN_IF_ERROR(readers_.Read(
        [&](Database& database) { return ReadNews(database, request, revision, messages); }));
    for (const v1::WatchRunResponse& message : messages) {
      if (!writer.send(message)) return Gone();
      if (HasEnded(message.run().state())) return absl::OkStatus();
    }
    RETURN_IF_ERROR(AwaitNews(notifier_, listener, writer.is_gone));
  }
}

absl::Status RunStreams::ReadLog(const v1::ReadLogRequest& request,
                                 const StreamWriter<v1::ReadLogResponse>& writer) {
  JobRef ref = {.run = RunId{request.run_id()}};
  ASSIGN_OR_RETURN(const std::vector<std::string> names, readers_.Get(ReadJobNames, ref.run));
  ASSIGN_OR_RETURN(ref.index, pipeline::SelectJob(names, request.job()));
  Notifier::Listener listener(notifier_);
  listener.Listen(RunTopic(request.run_id()));
  int number = request.attempt();
  int64_t offset = request.offset();
  while (true) {
    // Reads the job before its log, so that if the job is seen to have ended, the log sent below is
    // complete.
    ASSIGN_OR_RETURN(const records::JobRecord record, readers_.Get(ReadJob, ref));
    const v1::Job& job = record.job();
    if (number < 0 || number > job.attempts_size()) {
      return absl::NotFoundError(
          absl::StrCat(job.name(), " has had ", Count(job.attempts_size(), "attempt")));
    }
    const int main = MainAttempt(job) == nullptr ? 0 : MainAttempt(job)->number();
    if (number == 0) number = main;
    if (number != 0) {
      const v1::Attempt* chosen = &job.attempts(number - 1);
      if (!request.helper().empty()) {
        ASSIGN_OR_RETURN(chosen, FindHelper(*chosen, request.helper()));
      }
      const v1::Attempt& attempt = *chosen;
      if (attempt.expired()) {
        return absl::NotFoundError(absl::StrCat("retention has removed the log of ", job.name()));
      }
      listener.Listen(LogTopic(attempt.id()));
      const absl::StatusOr<bool> whole =
          SendAskedPart(logs_, request, attempt, number, offset, writer);
      // An attempt that ended before its steps began is passed over, if another may follow it.
      const bool moves_on = request.follow() && (number < main || !HasEnded(job.state()));
      const bool has_no_steps = !request.step().empty() && StepsOf(attempt).empty();
      if (!whole.ok() && !(moves_on && has_no_steps)) return whole.status();
      if (whole.value_or(false) && !attempt.has_outcome()) return absl::OkStatus();
      if (const int64_t size = logs_.Size(attempt.id()); size < attempt.outcome().log_bytes()) {
        return absl::NotFoundError(
            absl::StrCat("the server has only ", size, " of the ", attempt.outcome().log_bytes(),
                         " bytes of this log; `admin check` lists what is lost"));
      }
      if (!request.helper().empty() && attempt.has_outcome()) return absl::OkStatus();
    }
    if (!request.follow()) return absl::OkStatus();
    if (number < main) {
      ++number;
      offset = 0;
      continue;
    }
    if (HasEnded(job.state())) return absl::OkStatus();
    RETURN_IF_ERROR(AwaitNews(notifier_, listener, writer.is_gone));
  }
}

}  // namespace buildml::server
