// Printing jobs' logs.

#include <algorithm>
#include <deque>
#include <optional>

#include "absl/strings/str_cat.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/report/json.h"
#include "client/report/log_stamper.h"
#include "client/report/phrases.h"
#include "client/terminal/log_filter.h"
#include "common/api/terms.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

// Moves `request` to the start of its log's last `lines` lines.
absl::Status SeekToTail(const Server& server, size_t lines, v1::ReadLogRequest& request) {
  v1::ReadLogRequest probe = request;
  probe.set_follow(false);
  for (int64_t window = KiB(64).count();; window *= 8) {
    probe.set_offset(-window);
    std::optional<int64_t> first;
    int64_t end = 0;
    std::deque<int64_t> starts;  // The offsets just after the latest line feeds.
    RETURN_IF_ERROR(server.ReadLog(probe, [&](const v1::ReadLogResponse& piece) {
      if (!first) first = piece.offset();
      probe.set_attempt(piece.attempt());
      end = piece.offset();
      for (const char byte : piece.data()) {
        ++end;
        if (byte == '\n') starts.push_back(end);
        if (starts.size() > lines + 1) starts.pop_front();
      }
      return absl::OkStatus();
    }));
    if (starts.empty() || starts.back() != end) starts.push_back(end);
    const bool found = starts.size() > lines;
    // A step's part starts later than the log does, so it is whole once it leaves the window
    // unfilled.
    if (found || first.value_or(0) == 0 || end - *first < window) {
      request.set_attempt(probe.attempt());
      request.set_offset(found ? starts[starts.size() - 1 - lines] : 0);
      return absl::OkStatus();
    }
  }
}

// Prints logs one after another. Not thread-safe.
class LogPrinter {
 public:
  LogPrinter(const Options& options, const Server& server, Console& console)
      : options_(options), server_(server), console_(console) {
    if (console.IsTerminal()) filter_.emplace(console.GetCanvas().color);
  }

  absl::Status Print(const std::string& job, bool with_header) {
    v1::ReadLogRequest request;
    request.set_run_id(options_.run_id);
    request.set_job(job);
    request.set_attempt(options_.attempt);
    request.set_helper(options_.helper);
    request.set_follow(options_.follow);
    request.set_step(options_.step);
    if (options_.tail) {
      const absl::Status sought = SeekToTail(server_, *options_.tail, request);
      // A step that has yet to start has no tail, and is followed from its start.
      if (!(absl::IsNotFound(sought) && options_.follow && !options_.step.empty()))
        RETURN_IF_ERROR(sought);
    }
    request.set_with_times(options_.timestamps);
    LogStamper stamper;
    int attempt = 0;
    absl::Status status = server_.ReadLog(request, [&](const v1::ReadLogResponse& piece) {
      if (piece.data().empty()) return absl::OkStatus();
      if (options_.json) {
        console_.Print(Json(piece).With("job", Json(job)).Line());
        return console_.status();
      }
      if (attempt == 0 && with_header) PrintHeader(job);
      if (attempt != 0 && attempt != piece.attempt()) {
        console_.Note(absl::StrCat("attempt ", piece.attempt(), " has begun"));
      }
      attempt = piece.attempt();
      last_byte_ = piece.data().back();
      const std::string text = options_.timestamps ? stamper.Feed(piece) : piece.data();
      console_.Print(filter_ ? filter_->Feed(text) : text);
      return console_.status();
    });
    if (filter_) console_.Print(filter_->Finish());
    if (stamper.lacked_times()) {
      console_.Note(absl::StrCat(
          Printable(job), ": some lines have no time, as in a log from an older agent or server"));
    }
    return status;
  }

 private:
  void PrintHeader(const std::string& job) {
    const char* gap = !last_byte_ ? "" : *last_byte_ == '\n' ? "\n" : "\n\n";
    const std::string header = absl::StrCat("==> ", Printable(job), " <==");
    console_.Print(absl::StrCat(gap, console_.GetCanvas().Paint(Style::kBold, header), "\n"));
  }

  const Options& options_;
  const Server& server_;
  Console& console_;
  std::optional<LogFilter> filter_;
  std::optional<char> last_byte_;
};

}  // namespace

absl::StatusOr<Exit> LogsCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, server.ListJobs(options.run_id, options.job));
  LogPrinter printer(options, server, console);
  if (jobs.size() == 1 && IsServerJob(jobs[0]) && options.attempt == 0) {
    console.Note(absl::StrCat(jobs[0].name(),
                              " runs on the server and has no log; see: buildctl-ml why ",
                              options.run_id, " ", ShellWord(jobs[0].name())));
    // With --follow, go on and read the empty log, which waits for the job to end.
    if (!options.follow) return Exit::kSuccess;
  }
  if (jobs.size() == 1 || !options.job.empty()) {
    // An ambiguous name is passed on, so that the server gives the error for it.
    RETURN_IF_ERROR(printer.Print(jobs.size() == 1 ? jobs[0].name() : options.job, false));
    return Exit::kSuccess;
  }
  if (!options.step.empty()) {
    return absl::InvalidArgumentError("--step needs a job, since the run has several");
  }
  const auto lacks_attempt = [&options](const v1::Job& job) {
    return job.attempts_size() < options.attempt;
  };
  if (std::ranges::all_of(jobs, lacks_attempt)) {
    return absl::NotFoundError(absl::StrCat("no job has had ", Count(options.attempt, "attempt")));
  }
  Exit exit = Exit::kSuccess;
  for (const v1::Job& job : jobs) {
    const bool has_log = options.attempt == 0 ? LatestAttempt(job) != nullptr
                                              : job.attempts_size() >= options.attempt;
    if (!options.follow && !has_log) continue;
    const absl::Status status = printer.Print(job.name(), true);
    if (absl::IsNotFound(status)) {
      console.Note(absl::StrCat(job.name(), ": ", status.message()));
      exit = Exit::kBadInput;
    } else {
      RETURN_IF_ERROR(status);
    }
  }
  return exit;
}

}  // namespace buildml::client
