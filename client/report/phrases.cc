#include "client/report/phrases.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/report/steps.h"
#include "common/api/approvals.h"
#include "common/api/clusters.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/shell.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace buildml::client {
namespace {

std::string Whereabouts(const v1::Attempt& attempt) {
  std::string text = absl::StrCat("on ", HostNameOf(attempt));
  if (attempt.number() > 1) absl::StrAppend(&text, ", attempt ", attempt.number());
  return text;
}

}  // namespace

std::string Spaced(std::string word) {
  std::replace(word.begin(), word.end(), '_', ' ');
  return word;
}

Table::Cell StateCell(const v1::Job& job) {
  if (AwaitsApproval(job)) return {"needs approval", Style::kYellow};
  const std::string word = EnumWord(job.state());
  switch (job.state()) {
    case v1::JOB_STATE_SUCCEEDED:
      return {job.cached() ? "cached" : word, Style::kGreen};
    case v1::JOB_STATE_FAILED:
      return {word, job.allow_failure() ? Style::kYellow : Style::kRed};
    case v1::JOB_STATE_RUNNING:
      return {word, Style::kCyan};
    case v1::JOB_STATE_QUEUED:
    case v1::JOB_STATE_CANCELLED:
      return {word, Style::kYellow};
    default:
      return {word, Style::kDim};
  }
}

Table::Cell StateCell(const v1::Run& run) {
  const std::string word = EnumWord(run.state());
  switch (run.state()) {
    case v1::RUN_STATE_SUCCEEDED:
      return {word, Style::kGreen};
    case v1::RUN_STATE_FAILED:
      return {word, Style::kRed};
    case v1::RUN_STATE_RUNNING:
      return {word, Style::kCyan};
    default:
      return {word, Style::kYellow};
  }
}

std::string Elapsed(const v1::Job& job, absl::Time now) {
  if (AwaitsApproval(job)) return Ticking(now - FromProto(job.approval().request_time()));
  if (job.state() == v1::JOB_STATE_QUEUED && job.has_queue_time()) {
    return Ticking(now - FromProto(job.queue_time()));
  }
  return TimeTaken(job, now);
}

bool IsOnAgent(const v1::Job& job) {
  return job.state() == v1::JOB_STATE_RUNNING && LatestAttempt(job) != nullptr &&
         LatestAttempt(job)->phase() != v1::ATTEMPT_PHASE_ENDED;
}

bool IsServerJob(const v1::Job& job) {
  if (job.execution_id() != 0 || LatestAttempt(job) != nullptr || job.cached()) return false;
  return job.state() == v1::JOB_STATE_RUNNING || !job.images().empty() || !job.tags().empty() ||
         job.has_start_time();
}

std::string ImagePhrase(const std::string& name, const std::string& image) {
  return name == "image" ? image : absl::StrCat(name, ": ", image);
}

std::string Detail(const v1::Job& job) {
  std::vector<std::string> parts;
  if (IsOnAgent(job)) {
    parts.push_back(Whereabouts(*LatestAttempt(job)));
    if (std::string step = RunningStepPhrase(*LatestAttempt(job)); !step.empty()) {
      parts.push_back(std::move(step));
    }
    if (job.shared()) parts.emplace_back("shared");
  } else if (job.state() == v1::JOB_STATE_RUNNING) {
    parts.emplace_back("on the server");
  }
  if (!job.reason().empty()) parts.push_back(job.reason().substr(0, job.reason().find('\n')));
  if (job.state() == v1::JOB_STATE_FAILED && job.allow_failure()) {
    parts.emplace_back("allowed to fail");
  }
  return absl::StrJoin(parts, "; ");
}

std::string CountsPhrase(const v1::JobCounts& counts) {
  std::string text = Count(counts.total(), "job");
  for (const auto& [count, word] : {std::pair(counts.running(), "running"),
                                    {counts.pending() - counts.awaiting_approval(), "pending"},
                                    {counts.awaiting_approval(), "awaiting approval"},
                                    {counts.succeeded() - counts.cached(), "succeeded"},
                                    {counts.cached(), "cached"},
                                    {counts.failed(), "failed"},
                                    {counts.cancelled(), "cancelled"},
                                    {counts.skipped(), "skipped"}}) {
    if (count > 0) absl::StrAppend(&text, ", ", count, " ", word);
  }
  return text;
}

std::string Relative(const google::protobuf::Timestamp& time, absl::Time now) {
  const absl::Duration age = now - FromProto(time);
  if (absl::AbsDuration(age) < absl::Seconds(1)) return "now";
  return age > absl::ZeroDuration() ? HumanDuration(age) + " ago" : "in " + HumanDuration(-age);
}

std::string GrantPhrase(const v1::Grant& grant) {
  std::string text =
      FormatMillicpus(grant.millicpus()) + (grant.millicpus() == 1000 ? " CPU" : " CPUs");
  if (grant.memory_bytes() > 0) {
    absl::StrAppend(&text, ", ", FormatBytes(Bytes(grant.memory_bytes())), " of memory");
  }
  if (grant.disk_bytes() > 0) {
    absl::StrAppend(&text, ", ", FormatBytes(Bytes(grant.disk_bytes())), " of disk");
  }
  if (!grant.device_ids().empty() && grant.has_pod()) {
    absl::StrAppend(&text, ", ", grant.device_ids_size(), " ", grant.pod().device_resource());
  } else if (!grant.device_ids().empty()) {
    absl::StrAppend(&text, grant.device_ids_size() == 1 ? ", device " : ", devices ",
                    absl::StrJoin(grant.device_ids(), " "));
  }
  if (grant.parallelism() > 0) absl::StrAppend(&text, ", MAX_JOBS ", grant.parallelism());
  return text;
}

std::string Indented(absl::string_view text, size_t indent) {
  std::string out;
  const std::string printable = PrintableLines(text);
  for (const absl::string_view line : absl::StrSplit(printable, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&out, std::string(indent, ' '), line, "\n");
  }
  return out;
}

std::string ShellWord(absl::string_view word) {
  if (!word.empty() && IsMadeOf(word, "._-/:")) return std::string(word);
  return ShellQuoted(word);
}

}  // namespace buildml::client
