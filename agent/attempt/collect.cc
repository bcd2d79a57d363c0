#include "agent/attempt/collect.h"

#include "absl/strings/str_cat.h"
#include "agent/attempt/reports.h"
#include "agent/attempt/uploads.h"
#include "agent/attempt/wheels.h"
#include "agent/state/id_tokens.h"
#include "agent/state/job_log.h"
#include "agent/workspace/outputs.h"
#include "agent/workspace/values.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// Outputs are searched only for secrets at least this long. A shorter one, such as a region or a
// user's name, may be in a file with good reason or by chance.
constexpr size_t kShortestSoughtSecret = 16;

void FailIfFirst(v1::FailureKind kind, const absl::Status& problem, v1::Outcome& outcome) {
  if (problem.ok() || !Succeeded(outcome)) return;
  outcome.MergeFrom(Failure(kind, std::string(problem.message())));
}

WorkspaceView WorkspaceOf(const Job& job) {
  WorkspaceView workspace = {.folder = job.folder.workspace(), .workdir = job.launch.workdir()};
  for (const records::CacheMount& cache : job.launch.caches()) {
    if (!cache.workspace_path().empty()) workspace.caches[cache.workspace_path()] = cache.folder();
  }
  return workspace;
}

std::set<std::string> SecretFilesOf(const Job& job) {
  std::set<std::string> secret;
  for (const auto& file : job.launch.secret_files()) secret.insert(file.workspace_path());
  return secret;
}

FoundOutputs Find(const Job& job, const Interrupt& stop) {
  const absl::StatusOr<PathFilter> patterns = PathFilter::Parse(job.spec().outputs());
  if (!patterns.ok()) return {.problem = patterns.status()};
  const auto& optional = job.spec().optional_outputs();
  return FindOutputs(WorkspaceOf(job), *patterns, Bytes(job.assignment.max_artifact_bytes()),
                     SecretFilesOf(job), {optional.begin(), optional.end()}, stop.AsCancelled());
}

FoundOutputs FindReports(const Job& job, const Interrupt& stop) {
  const absl::StatusOr<PathFilter> patterns = PathFilter::Parse(job.spec().junit_reports());
  if (!patterns.ok()) return {.problem = patterns.status()};
  FoundOutputs found =
      FindOutputs(WorkspaceOf(job), *patterns, Bytes(), SecretFilesOf(job), {}, stop.AsCancelled());
  found.problem = Annotate(found.problem, "reports.junit");
  return found;
}

SecretForms KnownToJob(const Job& job) {
  SecretForms secrets;
  for (const auto& [name, value] : SecretsOf(job.assignment)) {
    secrets.Add("the secret " + name, value, SecretForms::Reach::kEveryForm);
  }
  for (const std::string& value : ReadMasks(job.folder.masks())) {
    secrets.Add("a value that the job masked", value, SecretForms::Reach::kEveryForm);
  }
  SeekIdTokens(job.folder, "an ID token", SecretForms::Reach::kEveryForm, secrets);
  return secrets;
}

// Takes from `outcome` the values that the supervisor read after each step. They are searched once
// more, since a filter such as `sed` can hold an "::add-mask::" back until the job ends.
absl::StatusOr<Values> TakeValuesOfSteps(const Job& job, v1::Outcome& outcome) {
  Values values(outcome.values().begin(), outcome.values().end());
  outcome.clear_values();
  const SecretForms secrets = KnownToJob(job);
  for (const auto& [name, value] : values) {
    RETURN_IF_ERROR(RefuseSecretValues(absl::StrCat(name, "=", value), secrets));
  }
  return values;
}

SecretForms SoughtInOutputs(const Job& job) {
  SecretForms secrets;
  const auto add = [&secrets](const std::string& name, const std::string& value) {
    if (value.size() >= kShortestSoughtSecret) secrets.Add(name, value, SecretForms::Reach::kValue);
  };
  for (const auto& [name, value] : SecretsOf(job.assignment)) add("the secret " + name, value);
  for (const std::string& value : ReadMasks(job.folder.masks()))
    add("a value that the job masked", value);
  SeekIdTokens(job.folder, "an ID token", SecretForms::Reach::kValue, secrets);
  return secrets;
}

v1::FailureKind KindOf(const absl::Status& error, v1::FailureKind if_refused) {
  if (absl::IsCancelled(error)) return v1::FAILURE_KIND_CANCELLED;
  return absl::IsInvalidArgument(error) ? if_refused : v1::FAILURE_KIND_HOST_FAULT;
}

void CollectReports(const Job& job, const Uploader& uploader, const Interrupt& stop,
                    v1::Outcome& outcome) {
  const BlobSender send = [&](const v1::File& file, int fd) { return uploader.Send(file, fd); };
  absl::Status status;
  if (!job.spec().junit_reports().empty()) {
    status = CollectTests(job, FindReports(job, stop), send, stop, outcome);
  }
  status.Update(CollectSummary(job, send, outcome));
  FailIfFirst(KindOf(status, v1::FAILURE_KIND_OUTPUTS), status, outcome);
}

}  // namespace

void Collect(const Job& job, const AttemptDeps& deps, const Note& note, const Interrupt& stop,
             v1::Outcome& outcome) {
  const absl::Time start = SteadyNow();
  const absl::StatusOr<Values> values = job.spec().steps().empty()
                                            ? ReadValues(job.folder.values(), KnownToJob(job))
                                            : TakeValuesOfSteps(job, outcome);
  if (values.ok()) outcome.mutable_values()->insert(values->begin(), values->end());
  FailIfFirst(v1::FAILURE_KIND_OUTPUTS, values.status(), outcome);
  const Uploader uploader(deps, note, stop);
  CollectReports(job, uploader, stop, outcome);

  FoundOutputs found = job.spec().outputs().empty() ? FoundOutputs() : Find(job, stop);
  FailIfFirst(KindOf(found.problem, v1::FAILURE_KIND_OUTPUTS), found.problem, outcome);
  // Only the job's own container says that its processes have ended, if that is in a Pod.
  absl::Status checked = job.launch.in_pod()
                             ? SetWheelsAside(found.files, job.folder.root() / "wheels", stop)
                             : absl::OkStatus();
  // A wheel that fails is still uploaded, so that people can look at it.
  if (checked.ok()) checked = CheckWheels(job.spec(), found.files, note, stop);
  FailIfFirst(KindOf(checked, v1::FAILURE_KIND_WHEEL_CHECK), checked, outcome);
  const std::vector<absl::Status> sent = uploader.SendOutputs(found.files, SoughtInOutputs(job));
  for (size_t index = 0; index < sent.size(); ++index) {
    const v1::File& file = found.files[index].file;
    if (sent[index].ok()) *outcome.add_outputs() = file;
    FailIfFirst(KindOf(sent[index], v1::FAILURE_KIND_OUTPUTS),
                Annotate(sent[index], "cannot upload " + Printable(file.path())), outcome);
  }
  *outcome.mutable_usage()->mutable_upload_time() = ToProto(SteadyNow() - start);
}

}  // namespace buildml::agent
