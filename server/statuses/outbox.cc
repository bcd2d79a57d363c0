#include "server/statuses/outbox.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "server/control/repo_credentials.h"
#include "server/grants/scope.h"
#include "server/store/repos.h"

namespace buildml::server {
namespace {

// Named by its file and not by its `name`, which a broken file does not have.
v1::CommitStatus BlankStatus(const v1::Run& run) {
  v1::CommitStatus status;
  status.set_commit(run.commit());
  status.set_context(
      absl::StrCat("buildml/", Path(run.pipeline()).stem().string(), " (", run.event(), ")"));
  // GitLab finds a merge request's branch by itself, unless that is in a fork.
  absl::string_view ref = run.ref();
  if (absl::ConsumePrefix(&ref, "refs/heads/") || absl::ConsumePrefix(&ref, "refs/tags/") ||
      TrustOf(run.scope()) == Trust::kFork) {
    status.set_ref(std::string(ref));
  }
  return status;
}

v1::CommitStatus StatusOfRun(const v1::Run& run) {
  v1::CommitStatus status = BlankStatus(run);
  status.set_run_id(run.id());
  const auto set = [&](v1::StatusState state, const std::string& words) {
    status.set_state(state);
    status.set_description(absl::StrCat("Run ", run.id(), " ", words));
  };
  const std::string reason = run.reason().empty() ? "" : ": " + run.reason();
  if (run.state() == v1::RUN_STATE_SUCCEEDED) {
    set(v1::STATUS_STATE_SUCCEEDED, absl::StrCat("succeeded: ", Count(run.counts().total(), "job"),
                                                 ", ", run.counts().cached(), " cached"));
  } else if (run.state() == v1::RUN_STATE_FAILED) {
    set(v1::STATUS_STATE_FAILED, "failed" + reason);
  } else if (run.state() == v1::RUN_STATE_CANCELLED) {
    set(v1::STATUS_STATE_CANCELLED, "was cancelled" + reason);
  } else {
    set(v1::STATUS_STATE_RUNNING, "has started");
  }
  return status;
}

// An earlier delivery's run, such as one that is being superseded, never speaks over a later one's.
// But anyone can open a pull request at any commit, so a fork's run yields to every other.
absl::Status QueueStatus(Database& database, const v1::Run& run, const v1::CommitStatus& status,
                         absl::Time now) {
  ASSIGN_OR_RETURN(const std::string token,
                   ReadSealedCredential(database, run.repository(), kStatusToken));
  if (token.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const v1::Repo repo, ReadRepo(database, run.repository()));
  const std::string ref = repo.forge().kind() == v1::FORGE_KIND_GITLAB ? status.ref() : "";
  const int64_t trusted = TrustOf(run.scope()) == Trust::kFork ? 0 : 1;
  const std::string record = status.SerializeAsString();
  return database.Execute(
      "INSERT OR REPLACE INTO commit_statuses "
      "(repository, commit_id, context, ref, trusted, delivery_id, record, queued, due) "
      "SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?8 WHERE NOT EXISTS (SELECT 1 FROM commit_statuses "
      "WHERE repository = ?1 AND commit_id = ?2 AND context = ?3 AND ref = ?4 "
      "AND ((trusted, delivery_id) > (?5, ?6) OR (delivery_id = ?6 AND record = ?7)))",
      {run.repository(), status.commit(), status.context(), ref, trusted, run.delivery_id(),
       Blob{record}, absl::ToUnixMicros(now)});
}

bool IsReported(const records::RunRecord& record) { return record.run().delivery_id() != 0; }

}  // namespace

Observer StatusObserver(Notifier& notifier) {
  return {.saved = [](Turn& turn, const Changes& changes) -> absl::Status {
            for (const records::RunRecord& record : changes.runs) {
              if (!IsReported(record)) continue;
              RETURN_IF_ERROR(
                  QueueStatus(turn.database, record.run(), StatusOfRun(record.run()), turn.now));
            }
            return absl::OkStatus();
          },
          .committed =
              [&notifier](const Changes& changes) {
                if (std::ranges::any_of(changes.runs, IsReported)) notifier.Notify(kOutboxTopic);
              }};
}

absl::Status QueueFailedStart(Database& database, const v1::Run& would_be, const std::string& error,
                              absl::Time now) {
  v1::CommitStatus status = BlankStatus(would_be);
  status.set_state(v1::STATUS_STATE_FAILED);
  status.set_description(error.substr(0, error.find('\n')));
  return QueueStatus(database, would_be, status, now);
}

absl::StatusOr<std::vector<v1::CommitStatus>> StatusesOfDelivery(Database& database,
                                                                 int64_t delivery_id) {
  std::vector<v1::CommitStatus> statuses;
  RETURN_IF_ERROR(database.Query(
      "SELECT record, due, error FROM commit_statuses WHERE delivery_id = ? ORDER BY context",
      {delivery_id}, [&statuses](const Row& row) -> absl::Status {
        ASSIGN_OR_RETURN(statuses.emplace_back(), row.Parse<v1::CommitStatus>(0));
        statuses.back().set_error(row.Text(2));
        statuses.back().set_sent(row.IsNull(1) && row.Text(2).empty());
        return absl::OkStatus();
      }));
  return statuses;
}

absl::StatusOr<int64_t> CountUnsentStatuses(Database& database) {
  return database.Int("SELECT count(*) FROM commit_statuses WHERE due IS NOT NULL");
}

absl::Status PruneStatuses(Database& database, absl::Time limit) {
  RETURN_IF_ERROR(
      database.Execute("DELETE FROM status_pauses WHERE until < ?", {absl::ToUnixMicros(limit)}));
  return database.Execute("DELETE FROM commit_statuses WHERE queued < ? AND due IS NULL",
                          {absl::ToUnixMicros(limit)});
}

absl::StatusOr<std::vector<QueuedStatus>> FirstStatuses(Database& database) {
  std::vector<QueuedStatus> first;
  // SQLite takes the other columns from the row that has the minimum.
  RETURN_IF_ERROR(
      database.Query("SELECT id, repository, record, queued, min(due), tries FROM commit_statuses "
                     "WHERE due IS NOT NULL GROUP BY repository ORDER BY min(due)",
                     {}, [&first](const Row& row) -> absl::Status {
                       ASSIGN_OR_RETURN(v1::CommitStatus status, row.Parse<v1::CommitStatus>(2));
                       first.push_back({row.Int(0), row.Text(1), std::move(status),
                                        absl::FromUnixMicros(row.Int(3)),
                                        absl::FromUnixMicros(row.Int(4)), row.Int(5)});
                       return absl::OkStatus();
                     }));
  return first;
}

absl::Status RecordStatusTry(Database& database, int64_t id, const std::string& error,
                             std::optional<absl::Time> retry) {
  return database.Execute(
      "UPDATE commit_statuses SET tries = tries + 1, error = ?, due = nullif(?, 0) WHERE id = ?",
      {error, absl::ToUnixMicros(retry.value_or(absl::UnixEpoch())), id});
}

absl::StatusOr<absl::Time> ReadStatusPause(Database& database, const std::string& account) {
  ASSIGN_OR_RETURN(const int64_t until,
                   database.Int("SELECT until FROM status_pauses WHERE account = ?", {account}));
  return absl::FromUnixMicros(until);
}

absl::Status SaveStatusPause(Database& database, const std::string& account, absl::Time until) {
  return database.Execute("INSERT OR REPLACE INTO status_pauses VALUES (?, ?)",
                          {account, absl::ToUnixMicros(until)});
}

}  // namespace buildml::server
