#include "client/report/why.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "client/report/images.h"
#include "client/report/phrases.h"
#include "client/report/publishing.h"
#include "client/report/steps.h"
#include "client/report/tests.h"
#include "common/api/approvals.h"
#include "common/api/clusters.h"
#include "common/api/compile_phrases.h"
#include "common/api/index_origin.h"
#include "common/api/interruptions.h"
#include "common/api/reports.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace buildml::client {
namespace {

std::string Heading(const Canvas& canvas, absl::string_view topic, absl::string_view text) {
  return absl::StrCat("\n", canvas.Paint(Style::kBold, topic), ": ", Printable(text), "\n");
}

std::string Moment(const google::protobuf::Timestamp& time, absl::Time now) {
  return absl::StrCat(Relative(time, now), " (",
                      absl::FormatTime("%Y-%m-%d %H:%M %Z", FromProto(time), absl::LocalTimeZone()),
                      ")");
}

std::string QueueText(const v1::QueueExplanation& queue, absl::Time now, const Canvas& canvas) {
  std::string text =
      Heading(canvas, "Queue", absl::StrCat("position ", queue.position(), " of ", queue.length()));
  if (!queue.quota().empty()) text += Indented("quota: " + queue.quota(), 2);
  if (queue.has_estimated_start_time()) {
    const bool due = FromProto(queue.estimated_start_time()) <= now;
    text += Indented(
        "estimated start: " + (due ? "now" : Moment(queue.estimated_start_time(), now)), 2);
  }
  if (queue.has_deadline_time()) {
    text += Indented("deadline: it fails " + Moment(queue.deadline_time(), now) +
                         " unless a host that fits comes into service",
                     2);
  }
  if (queue.hosts().empty()) return text + Indented("no agent is known to the server", 2);
  Table hosts;
  for (const v1::HostVerdict& host : queue.hosts()) {
    hosts.Add({{"  " + host.agent()},
               host.fits() ? Table::Cell{"fits", Style::kGreen}
                           : Table::Cell{"does not fit", Style::kRed},
               {host.reason()}});
  }
  return text + hosts.Text(canvas);
}

std::string CacheText(const v1::ExplainJobResponse& answer, const Canvas& canvas) {
  const v1::CacheExplanation& cache = answer.cache();
  std::string text = Heading(canvas, "Cache", cache.summary());
  if (!answer.job().key().empty()) text += Indented("key: " + answer.job().key().substr(0, 16), 2);
  if (cache.differences().empty()) return text;
  text += Indented(absl::StrCat("since the result of run ", cache.nearest_run_id(), ":"), 2);
  for (const std::string& difference : cache.differences()) text += Indented(difference, 4);
  return text;
}

std::string UsagePhrase(const v1::Usage& usage) {
  std::string text = absl::StrCat("setup ", HumanDuration(FromProto(usage.setup_time())),
                                  ", script ", HumanDuration(FromProto(usage.run_time())),
                                  ", upload ", HumanDuration(FromProto(usage.upload_time())));
  if (usage.peak_memory_bytes() > 0) {
    absl::StrAppend(&text, ", peak memory ", FormatBytes(Bytes(usage.peak_memory_bytes())));
  }
  return text;
}

std::string OutcomePhrase(const v1::Attempt& attempt) {
  if (!attempt.has_outcome()) return "under way, in the phase " + EnumWord(attempt.phase());
  const v1::Outcome& outcome = attempt.outcome();
  if (Succeeded(outcome)) return "succeeded";
  if (outcome.failure() == v1::FAILURE_KIND_CANCELLED) return "cancelled";
  if (WasInterrupted(outcome))
    return Spaced(EnumWord(outcome.failure())) + ", at no cost in retries";
  return absl::StrCat("failed (", Spaced(EnumWord(outcome.failure())), ")");
}

std::string AttemptText(const v1::Attempt& attempt, const Canvas& canvas) {
  std::string text = Heading(canvas, absl::StrCat("Attempt ", attempt.number()),
                             absl::StrCat("on ", HostNameOf(attempt), ", ", OutcomePhrase(attempt),
                                          attempt.before_retry() ? ", before a retry" : ""));
  text += Indented(attempt.outcome().message(), 2);
  if (!attempt.placement().empty()) text += Indented("placement: " + attempt.placement(), 2);
  if (!attempt.pod().name().empty()) text += Indented("Pod: " + attempt.pod().name(), 2);
  if (attempt.has_grant()) text += Indented("granted: " + GrantPhrase(attempt.grant()), 2);
  if (attempt.outcome().has_usage()) {
    text += Indented("used: " + UsagePhrase(attempt.outcome().usage()), 2);
  }
  if (attempt.outcome().has_tests()) {
    text += Indented("tests: " + TestCountsPhrase(attempt.outcome().tests()), 2);
  }
  if (attempt.outcome().has_compile()) {
    text += Indented("compile: " + CompilePhrase(attempt.outcome().compile()), 2);
  }
  for (const v1::Attempt& helper : attempt.helpers()) {
    text += Indented(absl::StrCat("helper ", helper.agent(), ": ", HelperPhrase(helper)), 2);
  }
  return text;
}

// The files that a job with `wait_for` took.
std::string TakenFilesText(const v1::Job& job, const Canvas& canvas) {
  if (job.outputs().empty() || !job.outputs(0).has_origin()) return "";
  std::string text = Heading(canvas, "Took", Count(job.outputs_size(), "file"));
  for (const v1::File& file : job.outputs()) {
    text += Indented(
        absl::StrCat(file.path(), " sha256:", file.sha256(), ", ", OriginPhrase(file.origin())), 2);
  }
  return text;
}

}  // namespace

std::string WhyText(const v1::ExplainJobResponse& answer, absl::Time now, const Canvas& canvas) {
  const v1::Job& job = answer.job();
  const Table::Cell state = StateCell(job);
  std::string text =
      absl::StrCat(Printable(job.name()), ": ", canvas.Paint(state.style, state.text), "\n",
                   Indented(job.reason(), 2));
  if (job.shared()) text += Indented("it shares a build that another job started", 2);
  if (job.state() == v1::JOB_STATE_FAILED && job.allow_failure()) {
    text += Indented("it is allowed to fail", 2);
  }
  if (IsServerJob(job)) text += Indented("it runs on the server, so it has no attempts or log", 2);
  if (job.expired()) text += Indented("retention has removed its files and logs", 2);
  if (!answer.waiting_for().empty()) {
    const std::vector<std::string> names(answer.waiting_for().begin(), answer.waiting_for().end());
    text += Heading(canvas, "Waits for", ListSome(names, 10));
  }
  text += JobTestsText(job, canvas);
  if (job.approval().has_decide_time()) {
    text += Heading(canvas, "Approval", DecisionPhrase(job.approval()));
    text += Indented("required by " + RuleSourcesPhrase(job.approval()), 2);
  }
  if (answer.has_queue()) text += QueueText(answer.queue(), now, canvas);
  if (!answer.preemption().empty()) text += Heading(canvas, "Preemption", answer.preemption());
  if (!answer.id_tokens().empty()) text += Heading(canvas, "ID tokens", answer.id_tokens());
  if (answer.has_cache()) text += CacheText(answer, canvas);
  if (const std::string images = ImageLines(job, canvas); !images.empty()) {
    absl::StrAppend(&text, "\n", canvas.Paint(Style::kBold, "Images"), ":\n", images);
  }
  text += TakenFilesText(job, canvas);
  text += PublicationsText({job}, canvas);
  for (const v1::Attempt& attempt : job.attempts()) {
    absl::StrAppend(&text, AttemptText(attempt, canvas), StepLines(attempt, now, canvas));
  }
  return text;
}

}  // namespace buildml::client
