#include "client/commands/follow.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "client/commands/outputs.h"
#include "client/report/approvals.h"
#include "client/report/images.h"
#include "client/report/phrases.h"
#include "client/report/publishing.h"
#include "client/report/tests.h"
#include "client/terminal/interrupt.h"
#include "client/terminal/log_filter.h"
#include "common/api/steps.h"
#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

constexpr size_t kFailuresShown = 3;
constexpr size_t kTailLines = 20;
constexpr Bytes kTailBytes = KiB(16);
// The least time that Follow waits, so that even with a timeout of 0 the server can say that the
// run has already ended.
constexpr absl::Duration kShortestWait = absl::Seconds(1);

// Keeps `view` up to date, and shows it, until the run ends.
absl::Status Watch(const Server& server, int64_t run_id, Following how, absl::Time deadline,
                   Console& console, RunView& view) {
  // Guards `view`, which this thread writes and the live table's thread reads. ABSL_GUARDED_BY
  // cannot be put on a parameter.
  absl::Mutex mutex;
  std::optional<LiveArea> table;
  if (how == Following::kProgress && console.CanRedraw()) {
    table.emplace(console, Console::Stream::kOut, [&](const Canvas& canvas) {
      const absl::MutexLock lock(&mutex);
      return view.run.id() == 0 ? std::vector<std::string>() : JobsFrame(view, absl::Now(), canvas);
    });
  }
  v1::WatchRunRequest request;
  request.set_run_id(run_id);
  return server.WatchRun(request, deadline, [&](const v1::WatchRunResponse& change) {
    if (how == Following::kProgress && !table) console.Print(ChangeLines(view, change));
    if (how == Following::kProgress && change.run().counts().awaiting_approval() > 0 &&
        view.run.counts().awaiting_approval() == 0) {
      const std::string hint = ApprovalHint(run_id, {change.jobs().begin(), change.jobs().end()});
      if (!hint.empty()) console.Note(std::string(absl::StripAsciiWhitespace(hint)));
    }
    const absl::MutexLock lock(&mutex);
    const v1::WatchRunResponse news = view.Apply(change);
    if (how == Following::kJsonLines && news.has_run()) console.Print(Json(news).Line());
  });
}

// The final table of jobs, to stay on the screen. It omits JobsFrame's title and counts, which the
// run's summary gives.
std::string FinalTable(const RunView& view, const Canvas& canvas) {
  const std::vector<std::string> frame = JobsFrame(view, absl::Now(), canvas);
  std::string text;
  for (size_t i = 1; i + 1 < frame.size(); ++i) absl::StrAppend(&text, frame[i], "\n");
  if (const size_t shown = frame.size() - kFrameOverhead; shown < view.jobs.size()) {
    absl::StrAppend(&text, "and ", view.jobs.size() - shown, " more\n");
  }
  return text;
}

// The number of the step that failed, if other output follows its own. Otherwise empty.
std::string StepToShow(const v1::Attempt& attempt) {
  const int failed = FailedStep(attempt.outcome());
  return failed < 0 || attempt.outcome().failure_log_end() == 0 ? "" : absl::StrCat(failed + 1);
}

// The last lines of a job's log or of one `step`, indented and without control sequences.
absl::StatusOr<std::string> LogTail(const Server& server, int64_t run_id, const v1::Job& job,
                                    const std::string& step) {
  v1::ReadLogRequest request;
  request.set_run_id(run_id);
  request.set_job(job.name());
  request.set_step(step);
  request.set_offset(-kTailBytes.count());
  LogFilter filter(/*keep_colors=*/false);
  std::string text;
  RETURN_IF_ERROR(server.ReadLog(request, [&](const v1::ReadLogResponse& piece) {
    text += filter.Feed(piece.data());
    return absl::OkStatus();
  }));
  text += filter.Finish();
  const std::vector<absl::string_view> lines = absl::StrSplit(text, '\n', absl::SkipWhitespace());
  std::string tail;
  for (size_t i = lines.size() - std::min(lines.size(), kTailLines); i < lines.size(); ++i) {
    // A line that redrew itself is shown in its last state.
    const std::vector<absl::string_view> states = absl::StrSplit(lines[i], '\r', absl::SkipEmpty());
    absl::StrAppend(&tail, "  | ", states.back(), "\n");
  }
  return tail;
}

std::string FailureReport(const Server& server, const RunView& view, const Canvas& canvas) {
  std::vector<const v1::Job*> failed;
  for (const v1::Job& job : view.jobs) {
    if (job.state() == v1::JOB_STATE_FAILED && !job.allow_failure()) failed.push_back(&job);
  }
  const int64_t id = view.run.id();
  std::string text;
  for (size_t i = 0; i < std::min(failed.size(), kFailuresShown); ++i) {
    const v1::Job& job = *failed[i];
    const std::string name = Printable(job.name());
    absl::StrAppend(&text, "\n", canvas.Paint(Style::kRed, name + " failed"), "\n",
                    Indented(job.reason(), 2));
    // Shows the log only if the attempt did not succeed. A job can also fail in moving its tags
    // after a good build, and the log says nothing of that.
    const v1::Attempt* const attempt = MainAttempt(job);
    if (attempt != nullptr && !(attempt->has_outcome() && Succeeded(attempt->outcome()))) {
      const std::string step = StepToShow(*attempt);
      const absl::StatusOr<std::string> tail = LogTail(server, id, job, step);
      text += tail.ok() ? *tail : Indented(absl::StrCat("no log: ", tail.status().message()), 2);
      if (!step.empty()) {
        absl::StrAppend(&text, "  its output: buildctl-ml logs ", id, " ", ShellWord(name),
                        " --step ", step, "\n");
      }
      absl::StrAppend(&text, "  whole log:  buildctl-ml logs ", id, " ", ShellWord(name), "\n");
    }
    if (job.tests().failed() > 0) text += BriefTestLines(job.tests(), canvas);
    absl::StrAppend(&text, "  details:    buildctl-ml why ", id, " ", ShellWord(name), "\n");
  }
  if (failed.size() > kFailuresShown) {
    absl::StrAppend(&text, "\n", failed.size() - kFailuresShown,
                    " more failed; see: buildctl-ml show ", id, "\n");
  }
  return absl::StrCat(text, "\nTo run the failed jobs again: buildctl-ml retry ", id, "\n");
}

void PrintResult(const Server& server, const RunView& view, Following how, Console& console) {
  const Canvas canvas = console.GetCanvas();
  if (how == Following::kProgress && console.CanRedraw()) console.Print(FinalTable(view, canvas));
  console.Print(ImagesText(view.jobs, canvas));
  console.Print(PublicationsText(view.jobs, canvas));
  if (view.run.state() == v1::RUN_STATE_FAILED) console.Print(FailureReport(server, view, canvas));
  console.Print(RunSummary(view.run, absl::Now(), canvas));
}

}  // namespace

Json RunDocument(const RunView& view) {
  return Json(view.run).With("jobs", Json::Array(view.jobs));
}

absl::StatusOr<Exit> Follow(const Server& server, int64_t run_id, Following how,
                            const Options& options, Console& console) {
  if (options.json && how == Following::kProgress) how = Following::kQuiet;
  RunView view;
  const absl::Time deadline = SteadyNow() + std::max(options.timeout, kShortestWait);
  const absl::Status status = Watch(server, run_id, how, deadline, console, view);
  if (Interrupted()) {
    console.Note(absl::StrCat("Stopped following; run ", run_id, " goes on.",
                              "\n  watch it again:  buildctl-ml watch ", run_id,
                              "\n  cancel it:       buildctl-ml cancel ", run_id));
    return InterruptedError();
  }
  if (absl::IsDeadlineExceeded(status)) {
    console.Note(absl::StrCat("timed out: run ", run_id, " has not ended after ",
                              HumanDuration(options.timeout)));
  } else {
    RETURN_IF_ERROR(status);
  }

  if (!options.json && view.run.id() != 0) PrintResult(server, view, how, console);
  if (options.json && how == Following::kQuiet && view.run.id() != 0) {
    console.Print(RunDocument(view).Document());
  }
  if (!options.output.empty()) {
    const auto stream = options.json ? Console::Stream::kErr : Console::Stream::kOut;
    RETURN_IF_ERROR(FetchOutputs(server, view.jobs, options.output, console, stream).status());
  }
  return view.run.state() == v1::RUN_STATE_SUCCEEDED ? Exit::kSuccess : Exit::kRunFailed;
}

absl::StatusOr<Exit> FollowOrDetach(const Server& server, const v1::Run& run,
                                    const Options& options, Console& console) {
  if (!options.detach) return Follow(server, run.id(), Following::kProgress, options, console);
  if (options.json) {
    ASSIGN_OR_RETURN(std::vector<v1::Job> jobs, server.ListJobs(run.id()));
    console.Print(RunDocument({run, std::move(jobs)}).Document());
  } else {
    console.Print(absl::StrCat(run.id(), "\n"));
  }
  return Exit::kSuccess;
}

}  // namespace buildml::client
