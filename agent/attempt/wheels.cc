#include "agent/attempt/wheels.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "agent/os/files.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/wheel/wheel.h"

namespace buildml::agent {
namespace {

// The failure's message names this many violations, and the log has them all.
constexpr size_t kViolationsInReason = 5;

// Returns the checks that the wheel fails, as messages.
absl::StatusOr<std::vector<std::string>> ExamineWheel(OutputFile& output, const wheel::Rules& rules,
                                                      const Interrupt& stop) {
  ASSIGN_OR_RETURN(const Fd file, output.Open());
  ASSIGN_OR_RETURN(const wheel::Source source, wheel::FileSource(file.get()));
  ASSIGN_OR_RETURN(
      const wheel::Report report,
      wheel::Inspect(Path(output.file.path()).filename().string(), source, stop.AsCancelled()));
  v1::WheelFacts& facts = *output.file.mutable_wheel();
  facts.mutable_gpu_code()->Assign(report.gpu_code.begin(), report.gpu_code.end());
  facts.set_sound(report.sound());
  if (!report.cuda.version.empty() || !report.cuda.ptx_version.empty()) {
    v1::WheelCuda& cuda = *facts.mutable_cuda();
    cuda.set_version(report.cuda.version);
    cuda.set_evidence(report.cuda.evidence);
    cuda.set_ptx_version(report.cuda.ptx_version);
  }
  return wheel::Violations(report, rules);
}

}  // namespace

absl::Status SetWheelsAside(std::vector<OutputFile>& files, const Path& folder,
                            const Interrupt& stop) {
  RETURN_IF_ERROR(MakeFolder(folder, 0700));
  int count = 0;
  for (OutputFile& output : files) {
    if (!wheel::IsWheelPath(output.file.path())) continue;
    const std::string failure = "cannot check " + Printable(output.file.path());
    const absl::StatusOr<Fd> file = output.Open();
    if (!file.ok()) return Annotate(absl::InvalidArgumentError(file.status().message()), failure);
    output.source = folder / absl::StrCat(count++);
    output.root.clear();
    output.disposable = true;
    RETURN_IF_ERROR(
        Annotate(CopyFile(file->get(), output.source, 0600, stop.AsCancelled()), failure));
  }
  return absl::OkStatus();
}

absl::Status CheckWheels(const v1::JobSpec& spec, std::vector<OutputFile>& files, const Note& note,
                         const Interrupt& stop) {
  const wheel::Rules rules{
      .gpu_archs = {spec.wheel().gpu_archs().begin(), spec.wheel().gpu_archs().end()},
      .max_size = Bytes(spec.wheel().max_bytes())};
  bool any_wheel = false;
  std::vector<std::string> reasons;
  size_t violation_count = 0;
  for (OutputFile& output : files) {
    if (!wheel::IsWheelPath(output.file.path())) continue;
    any_wheel = true;
    const std::string path = Printable(output.file.path());
    absl::StatusOr<std::vector<std::string>> violations = ExamineWheel(output, rules, stop);
    if (absl::IsInvalidArgument(violations.status())) {
      violations = std::vector{std::string(violations.status().message())};
    }
    if (!violations.ok()) return Annotate(violations.status(), "cannot check " + path);
    if (!spec.has_wheel()) continue;
    if (violations->empty()) {
      const auto& code = output.file.wheel().gpu_code();
      note(absl::StrCat(path, " passed the wheel check; GPU code: ",
                        code.empty() ? "none" : absl::StrJoin(code, ", ")));
    }
    for (const std::string& violation : *violations) {
      const std::string line = absl::StrCat(path, ": ", violation);
      note(line);
      if (++violation_count <= kViolationsInReason) reasons.push_back(line);
    }
  }
  if (spec.has_wheel() && !any_wheel) {
    return absl::InvalidArgumentError("the job has a `wheel` key, but no output is a .whl file");
  }
  if (violation_count > reasons.size()) reasons.emplace_back("the log has more");
  return reasons.empty() ? absl::OkStatus()
                         : absl::InvalidArgumentError(absl::StrJoin(reasons, "; "));
}

}  // namespace buildml::agent
