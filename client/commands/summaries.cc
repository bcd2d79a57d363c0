#include "client/commands/summaries.h"

#include "absl/strings/str_cat.h"
#include "client/report/tests.h"
#include "client/terminal/interrupt.h"
#include "common/base/status.h"

namespace buildml::client {
namespace {

constexpr int kSummariesShown = 10;
constexpr size_t kSummaryLinesShown = 20;

std::string FetchedSummaryText(const Server& server, const v1::Job& job, size_t most_lines,
                               const Canvas& canvas) {
  const absl::StatusOr<std::string> summary = FetchSummary(server, job);
  return SummaryText(
      job, summary.ok() ? *summary : absl::StrCat("not available: ", summary.status().message()),
      most_lines, canvas);
}

}  // namespace

absl::StatusOr<std::string> FetchSummary(const Server& server, const v1::Job& job) {
  if (!job.has_summary()) return "";
  if (job.expired()) return absl::NotFoundError("retention has removed it");
  ASSIGN_OR_RETURN(const TempDir folder, TempDir::Create());
  const Path path = folder.path() / "summary";
  RETURN_IF_ERROR(server.Download(job.summary(), path, [](int64_t) { return !Interrupted(); }));
  return ReadFile(path);
}

std::string WholeSummaryText(const Server& server, const v1::Job& job, const Canvas& canvas) {
  return job.has_summary() ? FetchedSummaryText(server, job, Canvas::kUnbounded, canvas) : "";
}

std::string SummariesText(const Server& server, const std::vector<v1::Job>& jobs,
                          const Canvas& canvas) {
  std::string text;
  int count = 0;
  for (const v1::Job& job : jobs) {
    if (!job.has_summary() || ++count > kSummariesShown) continue;
    text += FetchedSummaryText(server, job, kSummaryLinesShown, canvas);
  }
  if (count > kSummariesShown) {
    absl::StrAppend(&text, "\nand ", count - kSummariesShown, " more; `why` prints any job's\n");
  }
  return text;
}

}  // namespace buildml::client
