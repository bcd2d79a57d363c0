#include "server/maintenance/check.h"

#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "common/base/text.h"
#include "server/maintenance/kept_blobs.h"
#include "server/storage/db/blob_pins.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/results.h"

namespace buildml::server {
namespace {

constexpr int kMostProblems = 1000;

absl::StatusOr<std::vector<ExecutionId>> ExecutionIds(Database& database, absl::string_view sql,
                                                      SqlValues values) {
  std::vector<ExecutionId> ids;
  RETURN_IF_ERROR(database.Query(sql, values, [&ids](const Row& row) {
    ids.push_back(ExecutionId{row.Int(0)});
    return absl::OkStatus();
  }));
  return ids;
}

// Who misses a blob that is gone.
struct BlobUsers {
  std::vector<ExecutionId> results;
  std::vector<std::string> owners;
};

absl::StatusOr<BlobUsers> UsersOf(Database& database, const std::string& sha256) {
  BlobUsers users;
  ASSIGN_OR_RETURN(users.results, ExecutionIds(database,
                                               "SELECT execution_id FROM execution_files "
                                               "JOIN results USING (execution_id) WHERE sha256 = ?",
                                               {sha256}));
  ASSIGN_OR_RETURN(users.owners,
                   database.Texts("SELECT owner FROM blob_pins WHERE sha256 = ?", {sha256}));
  return users;
}

class IntegrityChecker {
 public:
  IntegrityChecker(Core& core, bool quick, const std::function<bool()>& cancelled)
      : core_(core), quick_(quick), cancelled_(cancelled) {}

  absl::StatusOr<v1::CheckResponse> Run() {
    CheckDatabase();
    // The rest is found through the database, and would be judged and dropped on its word.
    if (report_.problem_count() > 0) return report_;
    RETURN_IF_ERROR(
        ForEachKeptBlob(core_.readers, [this](const KeptBlob& blob) { return CheckBlob(blob); }));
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

  absl::Status GoOn() const {
    return cancelled_() ? absl::CancelledError("the caller has gone") : absl::OkStatus();
  }

  absl::Status DropResults(const std::vector<ExecutionId>& ids) {
    return core_.loop.Call([&ids](LoopContext& ctx) -> absl::Status {
      for (const ExecutionId id : ids) RETURN_IF_ERROR(DropResult(ctx.database, id));
      return absl::OkStatus();
    });
  }

  void CheckDatabase() {
    // A connection that has been used could answer from its cache of pages.
    Readers fresh(core_.readers.path());
    const absl::Status status = fresh.Read([this](Database& database) -> absl::Status {
      ASSIGN_OR_RETURN(const std::vector<std::string> faults,
                       database.Texts("SELECT integrity_check FROM pragma_integrity_check "
                                      "WHERE integrity_check != 'ok' UNION "
                                      "SELECT 'a row of ' || \"table\" || ' names none of ' || "
                                      "parent FROM pragma_foreign_key_check"));
      for (const std::string& fault : faults) Add("database", kDatabaseFile, fault);
      return absl::OkStatus();
    });
    if (!status.ok()) Add("database", kDatabaseFile, status.message());
  }

  absl::Status CheckBlob(const KeptBlob& blob) {
    RETURN_IF_ERROR(GoOn());
    report_.set_artifacts(report_.artifacts() + 1);
    report_.set_artifact_bytes(report_.artifact_bytes() + blob.size);
    absl::Status status =
        quick_ ? core_.blobs.Lease(blob.sha256).status() : core_.blobs.Verify(blob.sha256);
    // A bucket that is out of reach says nothing of this blob, and would hold up every other.
    if (status.ok() || (absl::IsUnavailable(status) && !core_.blobs.IsOnDisk(blob.sha256))) {
      return status;
    }
    const bool damaged = absl::IsDataLoss(status);
    if (!damaged && !absl::IsNotFound(status)) {
      Add("artifact", blob.sha256,
          absl::StrCat("could not be examined, and has been kept: ", status.message()));
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const BlobUsers users, core_.readers.Get(UsersOf, blob.sha256));
    // Retention has just removed it, or its loss has been dealt with before.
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
    ASSIGN_OR_RETURN(const std::vector<ExecutionId> results,
                     core_.readers.Get([](Database& database) {
                       return ExecutionIds(database, "SELECT execution_id FROM results", {});
                     }));
    for (const ExecutionId id : results) {
      RETURN_IF_ERROR(GoOn());
      report_.set_logs(report_.logs() + 1);
      ASSIGN_OR_RETURN(const records::ExecutionRecord record, core_.readers.Get(ReadExecution, id));
      if (core_.logs.Size(record.final_attempt_id()) >= record.outcome().log_bytes()) continue;
      bool was_result = false;
      RETURN_IF_ERROR(core_.loop.Call([&](LoopContext& ctx) {
        absl::Status dropped = DropResult(ctx.database, id);
        was_result = ctx.database.changes() > 0;
        return dropped;
      }));
      if (!was_result) continue;
      Add("log", record.final_attempt_id(),
          "is missing or cut short; its result will be built again");
    }
    return absl::OkStatus();
  }

  absl::Status CheckMirrors() {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(core_.data_dir / "git", error), end;
         !error && entry != end; entry.increment(error)) {
      const std::string name = entry->path().filename();
      const absl::StatusOr<git::Repository> mirror = core_.mirrors.Open(name);
      if (!mirror.ok()) continue;
      report_.set_mirrors(report_.mirrors() + 1);
      // Not `git fsck`, which also finds fault with old commits that are merely ill-formed.
      const absl::Status status =
          mirror
              ->Git({"rev-list", "--all", "--quiet", quick_ ? "--objects" : "--verify-objects"},
                    {.timeout = absl::Hours(6), .cancelled = cancelled_})
              .status();
      RETURN_IF_ERROR(GoOn());
      if (!status.ok()) Add("mirror", "git/" + name, status.message());
    }
    if (error) Add("mirror", "git", error.message());
    return absl::OkStatus();
  }

  absl::Status CheckSecrets() {
    return core_.readers.Read([this](Database& database) {
      return database.Query(
          "SELECT record, sealed FROM secrets", {}, [this](const Row& row) -> absl::Status {
            report_.set_secrets(report_.secrets() + 1);
            ASSIGN_OR_RETURN(const v1::Secret secret, row.Parse<v1::Secret>(0));
            const absl::Status status = core_.vault.Unseal({secret, row.Text(1)}).status();
            if (!status.ok()) Add("secret", secret.name(), status.message());
            return absl::OkStatus();
          });
    });
  }

  absl::Status ReportSetAside() {
    ASSIGN_OR_RETURN(const auto set_aside, core_.readers.Get(ListSetAside));
    report_.set_set_aside_count(std::ssize(set_aside));
    for (const auto& [sha256, size] : set_aside) {
      report_.set_set_aside_bytes(report_.set_aside_bytes() + size);
      if (report_.set_aside_size() < kMostProblems) report_.add_set_aside(sha256);
    }
    return absl::OkStatus();
  }

  Core& core_;
  const bool quick_;
  const std::function<bool()>& cancelled_;
  v1::CheckResponse report_;
};

}  // namespace

absl::StatusOr<v1::CheckResponse> CheckData(Core& core, const v1::CheckRequest& request,
                                            const std::function<bool()>& cancelled) {
  Bytes freed;
  if (request.drop_set_aside()) {
    ASSIGN_OR_RETURN(freed, core.retention.DropSetAside());
  }
  ASSIGN_OR_RETURN(v1::CheckResponse report,
                   IntegrityChecker(core, request.quick(), cancelled).Run());
  report.set_freed_bytes(freed.count());
  return report;
}

}  // namespace buildml::server
