#include "agent/attempt/reports.h"

#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "agent/os/files.h"
#include "agent/reports/junit.h"
#include "agent/reports/tally.h"
#include "agent/state/job_log.h"
#include "common/api/reports.h"
#include "common/base/digest.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr Bytes kMaxJunitFiles = GiB(1);
constexpr size_t kMostReportProblems = 20;
constexpr size_t kLongestReportProblem = 1000;

absl::StatusOr<std::string> ReadJobsFile(absl::StatusOr<Fd> opened, Bytes limit) {
  ASSIGN_OR_RETURN(const Fd file, std::move(opened));
  ASSIGN_OR_RETURN(const int64_t size, FileSize(file.get()));
  if (size <= limit.count()) return ReadAt(file.get(), 0, size);
  return absl::InvalidArgumentError(
      absl::StrCat("it is ", FormatBytes(Bytes(size)), ", past the limit of ", FormatBytes(limit)));
}

// Sends `content` from a file in the attempt's folder, which the job cannot see.
absl::StatusOr<v1::File> SendContent(const Job& job, const std::string& name,
                                     const std::string& content, const BlobSender& send) {
  v1::File file;
  file.set_path(name);
  file.set_size(std::ssize(content));
  file.set_sha256(Sha256Hex(content));
  const Path path = job.folder.root() / name;
  RETURN_IF_ERROR(WriteFile(path, content, 0600));
  ASSIGN_OR_RETURN(const Fd opened, OpenToRead(path));
  RemoveFile(path);
  RETURN_IF_ERROR(Annotate(send(file, opened.get()), "cannot upload " + name));
  return file;
}

// Adds each file to `tally`, and returns a sentence for each one that is missing or unreadable.
std::vector<std::string> AddReports(const FoundOutputs& found, const Interrupt& stop,
                                    TestTally& tally) {
  std::vector<std::string> problems;
  if (!found.problem.ok()) problems.emplace_back(found.problem.message());
  Bytes total;
  for (const OutputFile& report : found.files) {
    if (stop.raised()) break;
    const absl::StatusOr<std::string> xml = ReadJobsFile(report.Open(), kMaxJunitFile);
    if (xml.ok()) total += Bytes(std::ssize(*xml));
    if (total > kMaxJunitFiles) {
      problems.push_back("the test reports are past the limit of " + FormatBytes(kMaxJunitFiles));
      break;
    }
    const absl::Status added = xml.ok() ? tally.Add(report.file.path(), *xml) : xml.status();
    if (added.ok()) continue;
    problems.push_back(absl::StrCat("cannot read the test report ",
                                    Quote(report.file.path(), kWholeText), ": ", added.message()));
  }
  return problems;
}

}  // namespace

absl::Status CollectTests(const Job& job, const FoundOutputs& found, const BlobSender& send,
                          const Interrupt& stop, v1::Outcome& outcome) {
  const Masker masker = MaskerFor(job);
  TestTally tally([&masker](absl::string_view text) { return masker.Mask(text); });
  std::vector<std::string> problems = AddReports(found, stop, tally);
  RETURN_IF_ERROR(stop.Check());
  if (problems.size() > kMostReportProblems) {
    const size_t more = problems.size() - kMostReportProblems;
    problems.resize(kMostReportProblems);
    problems.push_back(absl::StrCat("and ", more, " more"));
  }
  v1::TestReport& report = *outcome.mutable_tests() = tally.Report();
  for (const std::string& problem : problems) {
    report.add_problems(Shorten(masker.Mask(problem), kLongestReportProblem));
  }
  if (const std::string names = tally.PassedNames(); !names.empty()) {
    ASSIGN_OR_RETURN(v1::File file, SendContent(job, "passed-tests.txt", names, send));
    *report.mutable_passed_names() = std::move(file);
  }
  return problems.empty() ? absl::OkStatus() : absl::InvalidArgumentError(report.problems(0));
}

absl::Status CollectSummary(const Job& job, const BlobSender& send, v1::Outcome& outcome) {
  const absl::StatusOr<std::string> written =
      ReadJobsFile(OpenRegularFile(job.folder.summary()), kMaxSummary);
  if (absl::IsNotFound(written.status())) return absl::OkStatus();
  const std::string text =
      written.ok() ? *written
                   : absl::StrCat("The summary was not kept: ", written.status().message(), "\n");
  if (absl::StripAsciiWhitespace(text).empty()) return absl::OkStatus();
  const std::string masked = MaskerFor(job).Mask(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  const std::string lines = absl::StrReplaceAll(masked, {{"\r\n", "\n"}});
  ASSIGN_OR_RETURN(v1::File file, SendContent(job, "summary.md", lines, send));
  *outcome.mutable_summary() = std::move(file);
  return absl::OkStatus();
}

}  // namespace buildml::agent
