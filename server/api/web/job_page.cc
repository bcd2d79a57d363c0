#include "absl/strings/str_cat.h"
#include "common/api/approvals.h"
#include "common/api/clusters.h"
#include "common/api/compile_phrases.h"
#include "common/api/index_origin.h"
#include "common/api/interruptions.h"
#include "common/api/publications.h"
#include "common/api/steps.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "server/api/web/pages.h"

namespace buildml::server::web {
namespace {

Html CacheFacts(const v1::CacheExplanation& cache) {
  Html differences;
  for (const std::string& difference : cache.differences()) differences += Tag("li", difference);
  return Html(cache.summary()) + (differences.empty() ? Html() : Tag("ul", differences));
}

Html QueueFacts(const v1::QueueExplanation& queue) {
  Html hosts;
  if (!queue.quota().empty()) hosts += Tag("li", "quota: " + queue.quota());
  for (const v1::HostVerdict& host : queue.hosts()) {
    hosts += Tag("li", host.agent() + ": " + host.reason());
  }
  return Html(absl::StrCat("number ", queue.position(), " of ", queue.length())) + Tag("ul", hosts);
}

Html JobFacts(const View& view, const v1::ExplainJobResponse& explained) {
  const v1::Job& job = explained.job();
  const auto& needs = explained.waiting_for();
  Html facts =
      Fact("Reason", job.reason()) + Fact("Waits for", ListSome({needs.begin(), needs.end()}, 10)) +
      Fact("Time", TimeTaken(job, view.now)) + Fact("Cache", CacheFacts(explained.cache()));
  facts += Fact("Approval", DecisionPhrase(job.approval()));
  if (explained.has_queue()) facts += Fact("Queue", QueueFacts(explained.queue()));
  facts += Fact("Preemption", explained.preemption());
  if (!job.key().empty()) facts += Fact("Key", Tag("code", job.key()));
  for (const auto& [name, image] : std::map(job.images().begin(), job.images().end())) {
    facts += Fact("Image", Tag("code", image));
  }
  for (const v1::TagMove& move : job.tags()) {
    facts +=
        Fact("Tag", Tag("code", move.tag()) + (move.moved() ? "" : " not moved: " + move.reason()));
    facts += Fact("Provenance not pushed", move.provenance_problem());
  }
  for (const v1::Publication& file : job.publications()) {
    const bool has_link = !file.dry_run() && (file.location().starts_with("https://") ||
                                              file.location().starts_with("http://"));
    const Html name = has_link ? Link(file.location(), file.file_name()) : Html(file.file_name());
    const char* const done = IsInDraft(file) ? "Drafted" : "Published";
    facts += Fact(file.dry_run() ? "Would publish" : done,
                  name + absl::StrCat(" to ", file.destination(),
                                      file.has_origin() ? ", " + OriginPhrase(file.origin()) : ""));
  }
  for (const v1::File& file : job.outputs()) {
    if (file.has_origin()) facts += Fact("Took", file.path() + ", " + OriginPhrase(file.origin()));
  }
  for (const v1::LeftOutFiles::Entry& file : job.left_out().files()) {
    facts += Fact("Left out", file.path() + ": " + file.reason());
  }
  if (const int more = job.left_out().count() - job.left_out().files_size(); more > 0) {
    facts += Fact("Left out", absl::StrCat(more, " more"));
  }
  return Tag("dl", facts);
}

std::string UsageOf(const v1::Usage& usage) {
  if (!usage.has_run_time()) return "";
  std::string text = absl::StrCat("set-up ", HumanDuration(FromProto(usage.setup_time())), ", run ",
                                  HumanDuration(FromProto(usage.run_time())), ", upload ",
                                  HumanDuration(FromProto(usage.upload_time())));
  if (usage.peak_memory_bytes() > 0) {
    absl::StrAppend(&text, ", peak memory ", FormatBytes(Bytes(usage.peak_memory_bytes())));
  }
  return text;
}

Html CompileLines(const v1::Attempt& attempt) {
  Html lines;
  if (attempt.outcome().has_compile()) {
    lines += Tag("div", "reason", "compile: " + CompilePhrase(attempt.outcome().compile()));
  }
  for (const v1::Attempt& helper : attempt.helpers()) {
    lines +=
        Tag("div", "reason", absl::StrCat("helper ", helper.agent(), ": ", HelperPhrase(helper)));
  }
  return lines;
}

Html AttemptRow(const std::string& job_address, const v1::Attempt& attempt) {
  const v1::Outcome& outcome = attempt.outcome();
  std::string state = Succeeded(outcome) ? "succeeded" : "failed";
  if (outcome.failure() == v1::FAILURE_KIND_CANCELLED) state = "cancelled";
  if (WasInterrupted(outcome)) state = "stopped";
  if (!attempt.has_outcome()) state = "running";
  return TableRow({Link(absl::StrCat(job_address, "?attempt=", attempt.number()),
                        absl::StrCat("attempt ", attempt.number())),
                   Badge(state), HostNameOf(attempt),
                   Tag("div", "reason", outcome.message()) +
                       Tag("div", "reason", UsageOf(outcome.usage())) + CompileLines(attempt) +
                       Tag("div", "reason dim", attempt.placement())});
}

Html StepRows(const v1::Attempt* attempt, absl::Time now) {
  Html rows;
  if (attempt == nullptr || !HasNotableSteps(*attempt)) return rows;
  int number = 0;
  for (const v1::StepResult& step : StepsOf(*attempt)) {
    const Bytes peak(step.peak_memory_bytes());
    rows += TableRow({absl::StrCat(++number, " ", step.name()),
                      Badge(StepStateWord(step, attempt->has_outcome())), StepTime(step, now),
                      peak == Bytes() ? std::string() : FormatBytes(peak),
                      Tag("div", "reason", StepDetail(step))});
  }
  return rows;
}

}  // namespace

Page JobPage(const View& view, const v1::Run& run, const v1::ExplainJobResponse& explained,
             int64_t attempt) {
  const v1::Job& job = explained.job();
  const std::string address = view.JobAddress(run.id(), job.index());
  Html attempts;
  for (const v1::Attempt& each : job.attempts()) attempts += AttemptRow(address, each);
  Html files;
  const v1::Attempt* const chosen = ChosenAttempt(job, attempt);
  for (const v1::File& file : chosen == nullptr ? job.outputs() : OutputsOf(job, *chosen)) {
    files += TableRow({FileLink(view, run.id(), job, file, attempt),
                       FormatBytes(Bytes(file.size())), Tag("code", file.sha256())});
  }
  const std::string log = absl::StrCat(address, "/log?attempt=", attempt);
  const Html heading =
      Tag("h2", Html(attempt == 0 ? "Log " : absl::StrCat("Log of attempt ", attempt, " ")) +
                    Tag("small", Link(log, "download")));
  const Html parent = Link(view.RunAddress(run.id()), absl::StrCat(run.name(), " #", run.number()));
  return {.title = job.name(),
          .content = Tag("h1", parent + (" / " + job.name() + " ") + Badge(StateWord(job))) +
                     JobFacts(view, explained) +
                     Section("Attempts", Table({"Log", "State", "Agent", "Details"}, attempts)) +
                     Section("Steps", Table({"Step", "State", "Time", "Peak memory", "Details"},
                                            StepRows(chosen, view.now))) +
                     Section("Downloads", Table({"File", "Size", "SHA-256"}, files)),
          .live = !HasEnded(job.state()),
          .lasting = chosen != nullptr && chosen->expired()
                         ? Section("Log", Tag("p", "dim", "Retention has removed it."))
                         : Tag("section",
                               heading + Html::Element(
                                             "pre", {{"id", "log"}, {"data-address", log}}, {}))};
}

}  // namespace buildml::server::web
