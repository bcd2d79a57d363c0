#include "server/maintenance/check.h"

#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "common/base/text.h"
#include "server/storage/db/blob_pins.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/kept_blobs.h"
#include "server/storage/db/results.h"
#include "server/storage/db/searches.h"
#include "server/storage/db/secrets.h"
#include "server/storage/db/upkeep.h"

namespace buildml::server {
namespace {

constexpr int kMostProblems = 1000;

}  // namespace

// One check, and its report so far.
class IntegrityChecker::Pass {
 public:
  Pass(const IntegrityChecker& checker, bool quick, const std::function<bool()>& cancelled)
      : checker_(checker), quick_(quick), cancelled_(cancelled) {}

  absl::StatusOr<v1::CheckResponse> Run() {
    CheckDatabase();
    // Stops if the database is damaged, since the other checks drop results based on what it says.
    if (report_.problem_count() > 0) return report_;
    RETURN_IF_ERROR(ForEachKeptBlob(checker_.readers_,
                                    [this](const KeptBlob& blob) { return CheckBlob(blob); }));
    RETURN_IF_ERROR(CheckLogs());
    RETURN_IF_ERROR(CheckMirrors());
    RETURN_IF_ERROR(CheckSecrets());
    RETURN_IF_ERROR(ReportSetAside());
    return report_;
  }

 private:
  void Add(const std::string& kind, const std::string& subject, absl::string_view message) {
    report_.set_problem_count(report_.problem_count() + 1);
    if (report_.problems_size() == kMostProblems) return;
    v1::Problem& problem = *report_.add_problems();
    problem.set_kind(kind);
    problem.set_subject(subject);
    problem.set_message(Printable(message));
  }

  absl::Status CheckNotCancelled() const {
    return cancelled_() ? absl::CancelledError("the caller has gone") : absl::OkStatus();
  }

  absl::Status DropResults(const std::vector<ExecutionId>& ids) {
    return checker_.loop_.Call([&ids](LoopContext& ctx) -> absl::Status {
      for (const ExecutionId id : ids) RETURN_IF_ERROR(DropResult(ctx.database, id).status());
      return absl::OkStatus();
    });
  }

  void CheckDatabase() {
    // Opens a new connection, since a used one could answer from its page cache and miss damage.
    Readers fresh(checker_.readers_.path());
    const absl::StatusOr<std::vector<std::string>> faults = fresh.Get(FindDatabaseFaults);
    if (!faults.ok()) return Add("database", kDatabaseFile, faults.status().message());
    for (const std::string& fault : *faults) Add("database", kDatabaseFile, fault);
  }

  absl::Status CheckBlob(const KeptBlob& blob) {
    RETURN_IF_ERROR(CheckNotCancelled());
    report_.set_artifacts(report_.artifacts() + 1);
    report_.set_artifact_bytes(report_.artifact_bytes() + blob.size);
    absl::Status status =
        quick_ ? checker_.blobs_.Lease(blob.sha256).status() : checker_.blobs_.Verify(blob.sha256);
    // An unreachable bucket ends the check: it is no fault of this blob, and every other blob would
    // wait for it too.
    if (status.ok() || (absl::IsUnavailable(status) && !checker_.blobs_.IsOnDisk(blob.sha256))) {
      return status;
    }
    const bool damaged = absl::IsDataLoss(status);
    if (!damaged && !absl::IsNotFound(status)) {
      Add("artifact", blob.sha256,
          absl::StrCat("could not be examined, and has been kept: ", status.message()));
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const BlobUsers users, checker_.readers_.Get(UsersOfBlob, blob.sha256));
    // A missing blob that nothing needs is no problem: retention has just removed it, or its loss
    // has been dealt with before.
    if (!damaged && users.results.empty() && users.owners.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(DropResults(users.results));
    std::string message = damaged ? "was damaged, and has been dropped" : "is missing";
    if (!users.results.empty()) {
      absl::StrAppend(&message, "; ", Count(std::ssize(users.results), "result"),
                      " will be built again");
    }
    if (!users.owners.empty()) {
      absl::StrAppend(&message, "; it is needed by ", ListSome(users.owners, 5),
                      ", so put it back from a backup");
    }
    Add("artifact", blob.sha256, message);
    return absl::OkStatus();
  }

  absl::Status CheckLogs() {
    ASSIGN_OR_RETURN(const std::vector<ExecutionId> results, checker_.readers_.Get(ListResultIds));
    for (const ExecutionId id : results) {
      RETURN_IF_ERROR(CheckNotCancelled());
      report_.set_logs(report_.logs() + 1);
      const absl::StatusOr<records::ExecutionRecord> read =
          checker_.readers_.Get(ReadExecution, id);
      // Retention may have deleted it since it was listed.
      if (absl::IsNotFound(read.status())) continue;
      ASSIGN_OR_RETURN(const records::ExecutionRecord record, read);
      if (checker_.logs_.Size(record.final_attempt_id()) >= record.outcome().log_bytes()) continue;
      bool was_result = false;
      RETURN_IF_ERROR(checker_.loop_.Call([&](LoopContext& ctx) -> absl::Status {
        ASSIGN_OR_RETURN(was_result, DropResult(ctx.database, id));
        return absl::OkStatus();
      }));
      if (!was_result) continue;
      Add("log", record.final_attempt_id(),
          "is missing or cut short; its result will be built again");
    }
    return absl::OkStatus();
  }

  absl::Status CheckMirrors() {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(checker_.data_dir_ / "git", error), end;
         !error && entry != end; entry.increment(error)) {
      const std::string name = entry->path().filename();
      const absl::StatusOr<git::Repository> mirror = checker_.mirrors_.Open(name);
      if (!mirror.ok()) continue;
      report_.set_mirrors(report_.mirrors() + 1);
      // Not `git fsck`, which also finds fault with old commits that are merely ill-formed.
      const absl::Status status =
          mirror
              ->Git({"rev-list", "--all", "--quiet", quick_ ? "--objects" : "--verify-objects"},
                    {.timeout = absl::Hours(6), .cancelled = cancelled_})
              .status();
      RETURN_IF_ERROR(CheckNotCancelled());
      if (!status.ok() && Exists(entry->path())) Add("mirror", "git/" + name, status.message());
    }
    if (error) Add("mirror", "git", error.message());
    return absl::OkStatus();
  }

  absl::Status CheckSecrets() {
    ASSIGN_OR_RETURN(const std::vector<SealedSecret> secrets,
                     checker_.readers_.Get(ListSealedSecrets));
    for (const SealedSecret& stored : secrets) {
      report_.set_secrets(report_.secrets() + 1);
      const absl::Status status = checker_.vault_.Unseal(stored).status();
      if (!status.ok()) Add("secret", stored.secret.name(), status.message());
    }
    return absl::OkStatus();
  }

  absl::Status ReportSetAside() {
    ASSIGN_OR_RETURN(const auto set_aside, checker_.readers_.Get(ListSetAside));
    report_.set_set_aside_count(std::ssize(set_aside));
    for (const auto& [sha256, size] : set_aside) {
      report_.set_set_aside_bytes(report_.set_aside_bytes() + size);
      if (report_.set_aside_size() < kMostProblems) report_.add_set_aside(sha256);
    }
    return absl::OkStatus();
  }

  const IntegrityChecker& checker_;
  const bool quick_;
  const std::function<bool()>& cancelled_;
  v1::CheckResponse report_;
};

absl::StatusOr<v1::CheckResponse> IntegrityChecker::Check(const v1::CheckRequest& request,
                                                          const std::function<bool()>& cancelled) {
  Bytes freed;
  if (request.drop_set_aside()) {
    ASSIGN_OR_RETURN(freed, retention_.DropSetAside());
  }
  ASSIGN_OR_RETURN(v1::CheckResponse report, Pass(*this, request.quick(), cancelled).Run());
  report.set_freed_bytes(freed.count());
  return report;
}

}  // namespace buildml::server
