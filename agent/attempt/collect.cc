#include "agent/attempt/collect.h"

#include "absl/strings/str_cat.h"
#include "agent/attempt/reports.h"
#include "agent/attempt/wheels.h"
#include "agent/os/files.h"
#include "agent/setup/retry.h"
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

FoundOutputs Find(const Job& job) {
  const absl::StatusOr<PathFilter> patterns = PathFilter::Parse(job.spec().outputs());
  if (!patterns.ok()) return {.problem = patterns.status()};
  const auto& optional = job.spec().optional_outputs();
  return FindOutputs(WorkspaceOf(job), *patterns, Bytes(job.assignment.max_artifact_bytes()),
                     SecretFilesOf(job), {optional.begin(), optional.end()});
}

FoundOutputs FindReports(const Job& job) {
  const absl::StatusOr<PathFilter> patterns = PathFilter::Parse(job.spec().junit_reports());
  if (!patterns.ok()) return {.problem = patterns.status()};
  FoundOutputs found = FindOutputs(WorkspaceOf(job), *patterns, Bytes(), SecretFilesOf(job));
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
  return secrets;
}

// Fails if the file holds one of `secrets`, because whoever may read a run may fetch its outputs,
// such as a log that the script kept with `tee`.
absl::Status RefuseSecrets(int fd, const SecretForms& secrets) {
  if (secrets.empty()) return absl::OkStatus();
  SecretScanner scanner(secrets);
  return StreamFile(fd, 0, [&scanner](absl::string_view bytes) {
    const std::string found = scanner.Scan(bytes);
    return found.empty() ? absl::OkStatus() : absl::InvalidArgumentError("it holds " + found);
  });
}

// Uploads the file open at `fd`, and waits out an outage or a full disk of the server.
absl::Status SendBlob(const v1::File& file, int fd, const AttemptDeps& deps, const Note& note,
                      const Interrupt& stop) {
  return Retry(
      stop, [&] { return deps.server.Upload(file, fd, stop.AsCancelled()); },
      [&, said = false](const absl::Status& error) mutable {
        if (absl::IsResourceExhausted(error) && !std::exchange(said, true)) {
          note(absl::StrCat("waiting to upload ", Printable(file.path()), ": ", error.message()));
        }
        return IsOutage(error) || absl::IsResourceExhausted(error);
      });
}

absl::Status Upload(OutputFile& output, const SecretForms& secrets, const AttemptDeps& deps,
                    const Note& note, const Interrupt& stop) {
  const absl::StatusOr<Fd> file = OpenRegularFile(output.source);
  if (!file.ok()) return absl::InvalidArgumentError(file.status().message());
  RETURN_IF_ERROR(RefuseSecrets(file->get(), secrets));
  ASSIGN_OR_RETURN(*output.file.mutable_sha256(), HashFile(file->get()));
  RETURN_IF_ERROR(SendBlob(output.file, file->get(), deps, note, stop));
  deps.stores.blobs.Put(output.file, output.source, output.disposable, stop.AsCancelled());
  return absl::OkStatus();
}

v1::FailureKind KindOf(const absl::Status& error, v1::FailureKind if_refused) {
  if (absl::IsCancelled(error)) return v1::FAILURE_KIND_CANCELLED;
  return absl::IsInvalidArgument(error) ? if_refused : v1::FAILURE_KIND_HOST_FAULT;
}

void CollectReports(const Job& job, const AttemptDeps& deps, const Note& note,
                    const Interrupt& stop, v1::Outcome& outcome) {
  const BlobSender send = [&](const v1::File& file, int fd) {
    return SendBlob(file, fd, deps, note, stop);
  };
  absl::Status status;
  if (!job.spec().junit_reports().empty()) {
    status = CollectTests(job, FindReports(job), send, outcome);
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
  CollectReports(job, deps, note, stop, outcome);

  FoundOutputs found = job.spec().outputs().empty() ? FoundOutputs() : Find(job);
  FailIfFirst(v1::FAILURE_KIND_OUTPUTS, found.problem, outcome);
  // A wheel that fails is still uploaded, so that people can look at it.
  const absl::Status checked = CheckWheels(job.spec(), found.files, note, stop);
  FailIfFirst(KindOf(checked, v1::FAILURE_KIND_WHEEL_CHECK), checked, outcome);
  const SecretForms secrets = SoughtInOutputs(job);
  for (OutputFile& output : found.files) {
    const absl::Status sent = Upload(output, secrets, deps, note, stop);
    if (sent.ok()) *outcome.add_outputs() = output.file;
    FailIfFirst(KindOf(sent, v1::FAILURE_KIND_OUTPUTS),
                Annotate(sent, "cannot upload " + Printable(output.file.path())), outcome);
    if (absl::IsCancelled(sent)) break;
  }
  *outcome.mutable_usage()->mutable_upload_time() = ToProto(SteadyNow() - start);
}

}  // namespace buildml::agent
