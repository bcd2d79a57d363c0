#include "server/storage/db/executions.h"

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "server/footprint/outline.h"
#include "server/footprint/packer.h"
#include "server/storage/db/database.h"
#include "server/storage/db/shared_parts.h"

namespace buildml::server {
namespace {

absl::Status NoSuchExecution(ExecutionId id) {
  return absl::NotFoundError(absl::StrCat("there is no execution ", Raw(id)));
}

// The whole plan from the columns `plan`, `parts`, `base_id` and `detail`.
absl::StatusOr<records::ExecutionPlan> JoinPlan(SharedPartReader& shared, const Row& row) {
  ASSIGN_OR_RETURN(auto plan, row.Parse<records::ExecutionPlan>(0));
  if (row.IsNull(3)) {
    ASSIGN_OR_RETURN(auto parts, row.Parse<records::KeyParts>(1));
    plan.mutable_parts()->Swap(parts.mutable_parts());
    return plan;
  }
  ASSIGN_OR_RETURN(auto detail, shared.UnpackAs<records::ExecutionPlan>(row.Int(2), row.Text(3)));
  plan.mutable_spec()->Swap(detail.mutable_spec());
  plan.mutable_parts()->Swap(detail.mutable_parts());
  plan.clear_spec_bytes();
  return plan;
}

// `sql` selects the columns that JoinPlan takes.
absl::StatusOr<std::vector<records::ExecutionPlan>> QueryPlans(Database& database,
                                                               SharedPartReader& shared,
                                                               absl::string_view sql,
                                                               SqlValues values) {
  std::vector<records::ExecutionPlan> plans;
  RETURN_IF_ERROR(database.Query(sql, values, [&](const Row& row) -> absl::Status {
    ASSIGN_OR_RETURN(plans.emplace_back(), JoinPlan(shared, row));
    return absl::OkStatus();
  }));
  return plans;
}

absl::StatusOr<records::ExecutionPlan> QueryPlan(Database& database, SharedPartReader& shared,
                                                 ExecutionId id) {
  ASSIGN_OR_RETURN(
      std::vector<records::ExecutionPlan> plans,
      QueryPlans(database, shared,
                 "SELECT plan, parts, base_id, detail FROM execution_plans WHERE execution_id = ?",
                 {Raw(id)}));
  if (plans.empty()) return NoSuchExecution(id);
  return std::move(plans.front());
}

}  // namespace

std::vector<const v1::Attempt*> AttemptsAndHelpers(const records::ExecutionRecord& record) {
  std::vector<const v1::Attempt*> all;
  for (const v1::Attempt& attempt : record.attempts()) {
    all.push_back(&attempt);
    for (const v1::Attempt& helper : attempt.helpers()) all.push_back(&helper);
  }
  return all;
}

absl::StatusOr<records::ExecutionRecord> ReadExecution(Database& database, ExecutionId id) {
  return database.One<records::ExecutionRecord>("SELECT record FROM executions WHERE id = ?",
                                                {Raw(id)}, NoSuchExecution(id));
}

absl::StatusOr<records::ExecutionPlan> ReadExecutionPlan(Database& database, ExecutionId id) {
  SharedPartReader shared(database);
  return QueryPlan(database, shared, id);
}

absl::Status InsertExecutionPlan(Database& database, const ChangedExecution& change) {
  const records::ExecutionPlan& plan = *change.plan;
  records::ExecutionPlan head;
  records::KeyParts parts;
  int64_t outline_id = 0;
  int64_t base_id = 0;
  SqlValue detail;
  if (const PackedPlan* const packed = change.packed.get()) {
    ASSIGN_OR_RETURN(outline_id, KeepSharedPart(database, packed->outline.get()));
    ASSIGN_OR_RETURN(base_id, KeepSharedPart(database, packed->detail.base.get()));
    detail = Blob{packed->detail.bytes};
  } else {
    head = plan;
    parts.mutable_parts()->Swap(head.mutable_parts());
  }
  const std::string stored = change.packed ? change.packed->head : head.SerializeAsString();
  return database.Execute(
      "INSERT INTO execution_plans (execution_id, repository, scope, job, key, run_id, plan, "
      "parts, inputs_digest, outline_id, base_id, detail) "
      "VALUES (?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ''), nullif(?, 0), nullif(?, 0), ?)",
      {change.record.id(), plan.spec().repository(), plan.spec().scope(), plan.job(), plan.key(),
       plan.run_id(), Blob{stored}, Blob{parts.SerializeAsString()}, plan.inputs_digest(),
       outline_id, base_id, detail});
}

absl::StatusOr<std::multimap<std::string, v1::Assignment>> CompleteOrders(Database& database,
                                                                          Orders& orders) {
  std::multimap<std::string, v1::Assignment> damaged;
  SharedPartReader shared(database);
  for (auto& [agent, message] : orders) {
    auto& starts = *message.mutable_start();
    for (auto order = starts.begin(); order != starts.end();) {
      absl::StatusOr<records::ExecutionPlan> plan =
          QueryPlan(database, shared, ExecutionId{order->execution_id()});
      if (absl::IsDataLoss(plan.status()) || absl::IsNotFound(plan.status())) {
        damaged.emplace(agent, std::move(*order));
        order = starts.erase(order);
        continue;
      }
      RETURN_IF_ERROR(plan.status());
      SwapDetail(*order++->mutable_spec(), *plan->mutable_spec());
    }
  }
  return damaged;
}

absl::StatusOr<records::Profile> ReadProfile(Database& database, const std::string& repository,
                                             const std::string& pipeline, const std::string& job) {
  ASSIGN_OR_RETURN(
      const std::vector<records::Profile> found,
      database.Messages<records::Profile>(
          "SELECT record FROM profiles WHERE repository = ? AND pipeline = ? AND job = ?",
          {repository, pipeline, job}));
  return found.empty() ? records::Profile() : found.front();
}

absl::StatusOr<std::vector<EarlierExecution>> ExecutionsWithKey(Database& database,
                                                                const std::string& key,
                                                                ExecutionId before) {
  std::vector<EarlierExecution> found;
  RETURN_IF_ERROR(
      database.Query("SELECT id, p.scope, run_id, state = 'expired', results.key IS NOT NULL "
                     "FROM execution_plans p CROSS JOIN executions ON id = p.execution_id "
                     "LEFT JOIN results ON results.execution_id = id "
                     "WHERE p.key = ? AND p.execution_id < ? ORDER BY p.execution_id DESC LIMIT 50",
                     {key, Raw(before)}, [&found](const Row& row) {
                       found.push_back({ExecutionId{row.Int(0)}, row.Text(1), RunId{row.Int(2)},
                                        row.Int(3) != 0, row.Int(4) != 0});
                       return absl::OkStatus();
                     }));
  return found;
}

absl::StatusOr<std::vector<records::ExecutionPlan>> ResultsLike(Database& database,
                                                                const records::ExecutionPlan& like,
                                                                ExecutionId before) {
  SharedPartReader shared(database);
  const auto named = [&](const std::string& first, const std::string& last) {
    // A single name is matched with "=", so that the index gives the order wanted and the job's
    // older results are never read.
    const std::string sql = absl::StrCat(
        "SELECT plan, parts, base_id, detail FROM execution_plans WHERE execution_id IN ("
        "SELECT execution_id FROM execution_plans p CROSS JOIN results USING (execution_id) "
        "WHERE repository = ?1 AND ",
        first == last ? "job = ?2" : "job BETWEEN ?2 AND ?3",
        " AND results.scope IN (?4, ?5) AND p.execution_id < ?6 "
        "ORDER BY p.execution_id DESC LIMIT 20) ORDER BY execution_id DESC");
    return QueryPlans(
        database, shared, sql,
        {like.spec().repository(), first, last, like.spec().scope(), kProtectedScope, Raw(before)});
  };
  ASSIGN_OR_RETURN(std::vector<records::ExecutionPlan> plans, named(like.job(), like.job()));
  const size_t bracket = like.job().find('[');
  if (!plans.empty() || bracket == std::string::npos) return plans;
  const std::string plain = like.job().substr(0, bracket);
  return named(plain + "[", plain + "\\");  // A backslash is the character after "[".
}

}  // namespace buildml::server
