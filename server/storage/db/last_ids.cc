#include "server/storage/db/last_ids.h"

#include <algorithm>

#include "server/storage/db/database.h"
#include "server/storage/db/recovery.h"
#include "server/storage/db/runs.h"

namespace buildml::server {
namespace {

// A run that is being staged is left out, since its id is not yet known and may be taken back.
constexpr char kQueryLastIds[] = R"(
  SELECT 'runs', max(last_run, skipped_run,
      coalesce((SELECT id FROM runs WHERE state != -1 ORDER BY id DESC LIMIT 1), 0))
    FROM retention_state
  UNION ALL SELECT 'executions', max(last_execution, coalesce((SELECT max(id) FROM executions), 0))
    FROM retention_state
  UNION ALL SELECT name, seq FROM sqlite_sequence
)";

// A staged run gets its number after runs with higher ids have got theirs.
constexpr int64_t kRunsReadAgain = 1000;

absl::Status CollectIds(Database& database, absl::string_view sql, LastIds& last) {
  return database.Query(sql, {}, [&last](const Row& row) {
    last.ids[row.Text(0)] = row.Int(1);
    return absl::OkStatus();
  });
}

absl::Status CollectRunNumbers(Database& database, absl::string_view sql, SqlValues values,
                               LastIds& last) {
  return database.Query(sql, values, [&last](const Row& row) {
    std::pair key(row.Text(0), row.Text(1));
    // A staged run's row has neither name.
    if (key.first.empty() && key.second.empty()) return absl::OkStatus();
    int64_t& number = last.run_numbers[std::move(key)];
    number = std::max(number, row.Int(2));
    return absl::OkStatus();
  });
}

absl::Status RaiseLastId(Database& database, const std::string& table, int64_t id) {
  if (table == "runs") {
    return database.Execute("UPDATE retention_state SET skipped_run = max(skipped_run, ?)", {id});
  }
  if (table == "executions") {
    return database.Execute("UPDATE retention_state SET last_execution = max(last_execution, ?)",
                            {id});
  }
  RETURN_IF_ERROR(
      database.Execute("UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = ?", {id, table}));
  if (database.changes() > 0) return absl::OkStatus();
  return database.Execute("INSERT INTO sqlite_sequence VALUES (?, ?)", {table, id});
}

}  // namespace

void LastIds::Merge(const LastIds& other) {
  for (const auto& [table, id] : other.ids) ids[table] = std::max(ids[table], id);
  for (const auto& [pipeline, number] : other.run_numbers) {
    run_numbers[pipeline] = std::max(run_numbers[pipeline], number);
  }
}

absl::StatusOr<LastIds> QueryLastIds(Database& database) {
  ASSIGN_OR_RETURN(const DatabaseVersion version, ReadDatabaseVersion(database));
  LastIds last = {.database_id = version.id};
  RETURN_IF_ERROR(CollectIds(database, kQueryLastIds, last));
  return last;
}

absl::StatusOr<LastIds> QueryLastIdsAndNumbers(Database& database, const LastIds& earlier) {
  ASSIGN_OR_RETURN(LastIds last, QueryLastIds(database));
  last.run_numbers = earlier.run_numbers;
  if (earlier.ids.empty()) {
    RETURN_IF_ERROR(CollectRunNumbers(database,
                                      "SELECT repository, pipeline, max(number) FROM runs GROUP BY "
                                      "1, 2 UNION ALL SELECT * FROM run_numbers",
                                      {}, last));
  } else if (last.ids != earlier.ids) {
    RETURN_IF_ERROR(CollectRunNumbers(database,
                                      "SELECT repository, pipeline, number FROM runs WHERE id > ?",
                                      {earlier.ids.at("runs") - kRunsReadAgain}, last));
  }
  return last;
}

absl::Status WriteLastIdsCopy(const LastIds& last, const Path& path) {
  ASSIGN_OR_RETURN(const auto memory, Database::Open(":memory:", Database::Access::kWrite));
  RETURN_IF_ERROR(
      memory->RunScript("CREATE TABLE database_id (id); CREATE TABLE ids (name, id);"
                        "CREATE TABLE run_numbers (repository, pipeline, number)"));
  RETURN_IF_ERROR(memory->Execute("INSERT INTO database_id VALUES (?)", {last.database_id}));
  for (const auto& [table, id] : last.ids) {
    RETURN_IF_ERROR(memory->Execute("INSERT INTO ids VALUES (?, ?)", {table, id}));
  }
  for (const auto& [pipeline, number] : last.run_numbers) {
    RETURN_IF_ERROR(memory->Execute("INSERT INTO run_numbers VALUES (?, ?, ?)",
                                    {pipeline.first, pipeline.second, number}));
  }
  return memory->CopyTo(path);
}

absl::StatusOr<LastIds> ReadLastIdsCopy(Database& copy) {
  ASSIGN_OR_RETURN(const std::vector<std::string> id, copy.Texts("SELECT id FROM database_id"));
  if (id.size() != 1) return absl::DataLossError("it names no database");
  LastIds last = {.database_id = id.front()};
  RETURN_IF_ERROR(CollectIds(copy, "SELECT name, id FROM ids", last));
  RETURN_IF_ERROR(
      CollectRunNumbers(copy, "SELECT repository, pipeline, number FROM run_numbers", {}, last));
  return last;
}

absl::StatusOr<int64_t> SkipIdsPast(Database& database, const LastIds& last, int64_t margin) {
  RETURN_IF_ERROR(database.Transact([&]() -> absl::Status {
    for (const auto& [table, id] : last.ids) {
      RETURN_IF_ERROR(RaiseLastId(database, table, id + margin));
    }
    for (const auto& [pipeline, number] : last.run_numbers) {
      RETURN_IF_ERROR(
          database.Execute("INSERT INTO run_numbers VALUES (?1, ?2, ?3) "
                           "ON CONFLICT DO UPDATE SET number = max(number, ?3)",
                           {pipeline.first, pipeline.second, number}));
    }
    return absl::OkStatus();
  }));
  ASSIGN_OR_RETURN(const RunId next, NextRunId(database));
  return Raw(next);
}

}  // namespace buildml::server
