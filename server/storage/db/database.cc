#include "server/storage/db/database.h"

#include <fcntl.h>
#include <sqlite3.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "server/storage/db/wal_guard.h"

namespace buildml::server {
namespace {

struct Binder {
  // SQLite reads a null pointer as NULL, and an empty view may have one.
  static const char* Data(absl::string_view view) { return view.empty() ? "" : view.data(); }

  int operator()(std::monostate) const { return sqlite3_bind_null(statement, index); }
  int operator()(int64_t number) const { return sqlite3_bind_int64(statement, index, number); }
  int operator()(absl::string_view text) const {
    return sqlite3_bind_text64(statement, index, Data(text), text.size(), SQLITE_STATIC,
                               SQLITE_UTF8);
  }
  int operator()(Blob blob) const {
    return sqlite3_bind_blob64(statement, index, Data(blob.bytes), blob.bytes.size(),
                               SQLITE_STATIC);
  }

  sqlite3_stmt* statement;
  int index;
};

}  // namespace

bool Row::IsNull(int column) const {
  return sqlite3_column_type(statement_, column) == SQLITE_NULL;
}

int64_t Row::Int(int column) const { return sqlite3_column_int64(statement_, column); }

absl::string_view Row::View(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  if (data == nullptr) return "";
  return {data, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const Path& path, Access access) {
  const int flags =
      access == Access::kRead ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE;
  sqlite3* handle = nullptr;
  const int code = sqlite3_open_v2(path.c_str(), &handle, flags | SQLITE_OPEN_NOMUTEX, nullptr);
  std::unique_ptr<Database> database(new Database(handle));
  absl::Status status =
      code == SQLITE_OK ? database->RunScript("PRAGMA busy_timeout = 10000") : database->Failure();
  if (status.ok() && access == Access::kWrite) {
    status = database->RunScript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON");
  }
  RETURN_IF_ERROR(Annotate(status, path.string()));
  return database;
}

Database::~Database() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(handle_);
}

absl::Status Database::RunScript(const std::string& sql) {
  const int code = sqlite3_exec(handle_, sql.c_str(), nullptr, nullptr, nullptr);
  return code == SQLITE_OK ? absl::OkStatus() : Failure();
}

absl::Status Database::DefineFunction(const char* name, BlobFunction function) {
  const auto call = [](sqlite3_context* context, int /*count*/, sqlite3_value** arguments) {
    const auto* const bytes = static_cast<const char*>(sqlite3_value_blob(*arguments));
    const std::string given(bytes == nullptr ? "" : bytes, sqlite3_value_bytes(*arguments));
    const std::optional<std::string> result =
        reinterpret_cast<BlobFunction>(sqlite3_user_data(context))(given);
    if (!result) return sqlite3_result_error(context, "the database holds a damaged record", -1);
    sqlite3_result_blob64(context, result->data(), result->size(), SQLITE_TRANSIENT);
  };
  const int code = sqlite3_create_function(
      handle_, name, 1, SQLITE_UTF8, reinterpret_cast<void*>(function), call, nullptr, nullptr);
  return code == SQLITE_OK ? absl::OkStatus() : Failure();
}

absl::Status Database::Execute(absl::string_view sql, SqlValues values) {
  return Query(sql, values, [](const Row&) { return absl::OkStatus(); });
}

absl::Status Database::Query(absl::string_view sql, SqlValues values, const RowReader& read) {
  // Runs nothing after a failure in the transaction: SQLite may have rolled back by itself, and
  // later statements would then be committed alone.
  RETURN_IF_ERROR(first_failure_);
  sqlite3_stmt*& cached = statements_[sql];
  if (cached == nullptr &&
      sqlite3_prepare_v3(handle_, sql.data(), static_cast<int>(sql.size()),
                         SQLITE_PREPARE_PERSISTENT, &cached, nullptr) != SQLITE_OK) {
    return Failure();
  }
  sqlite3_stmt* const statement = cached;
  BUILDML_CHECK(sqlite3_stmt_busy(statement) == 0);
  BUILDML_CHECK(sqlite3_bind_parameter_count(statement) == std::ssize(values));
  const absl::Cleanup reset = [statement] { sqlite3_reset(statement); };
  int index = 0;
  for (const SqlValue& value : values) {
    if (std::visit(Binder{statement, ++index}, value) != SQLITE_OK) return Failure();
  }
  while (true) {
    const int code = sqlite3_step(statement);
    if (code == SQLITE_DONE) return absl::OkStatus();
    if (code != SQLITE_ROW) return Failure();
    RETURN_IF_ERROR(read(Row(statement)));
  }
}

absl::StatusOr<int64_t> Database::Int(absl::string_view sql, SqlValues values) {
  int64_t number = 0;
  RETURN_IF_ERROR(Query(sql, values, [&number](const Row& row) {
    number = row.Int(0);
    return absl::OkStatus();
  }));
  return number;
}

absl::StatusOr<std::vector<std::string>> Database::Texts(absl::string_view sql, SqlValues values) {
  std::vector<std::string> texts;
  RETURN_IF_ERROR(Query(sql, values, [&texts](const Row& row) {
    texts.push_back(row.Text(0));
    return absl::OkStatus();
  }));
  return texts;
}

int64_t Database::changes() const { return sqlite3_changes64(handle_); }
int64_t Database::total_changes() const { return sqlite3_total_changes64(handle_); }

absl::Status Database::CopyTo(const Path& path) {
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_WRONLY | O_CREAT | O_EXCL, 0600));
  sqlite3* handle = nullptr;
  int code = sqlite3_open_v2(path.c_str(), &handle, SQLITE_OPEN_READWRITE, nullptr);
  Database copy(handle);
  if (code == SQLITE_OK) {
    sqlite3_backup* const backup = sqlite3_backup_init(handle, "main", handle_, "main");
    code = backup == nullptr ? sqlite3_errcode(handle) : sqlite3_backup_step(backup, -1);
    sqlite3_backup_finish(backup);
  }
  if (code == SQLITE_DONE) return SyncFile(file.get());
  return absl::UnavailableError(
      absl::StrCat("cannot copy the database to ", path.string(), ": ", sqlite3_errstr(code)));
}

absl::Status Database::Transact(const std::function<absl::Status()>& work) {
  // A writer takes the write lock at the start, and waits for it if need be. Litestream writes to
  // the database too, so a transaction that began by reading could fail at once on its first write.
  const bool reads_only = sqlite3_db_readonly(handle_, "main") == 1;
  std::optional<absl::ReaderMutexLock> unpaused;
  if (!reads_only) unpaused.emplace(&WritePauseMutex());
  absl::Status status = Execute(reads_only ? "BEGIN" : "BEGIN IMMEDIATE");
  if (status.ok()) status = work();
  if (status.ok()) status = Execute("COMMIT");
  first_failure_ = absl::OkStatus();
  if (sqlite3_get_autocommit(handle_) == 0) {
    BUILDML_CHECK(sqlite3_exec(handle_, "ROLLBACK", nullptr, nullptr, nullptr) == SQLITE_OK);
  }
  return status;
}

absl::Status Database::Failure() {
  first_failure_ = absl::UnavailableError(
      sqlite3_errcode(handle_) == SQLITE_FULL
          ? "the server's disk is full, so its database cannot be written"
          : absl::StrCat("the server's database: ", sqlite3_errmsg(handle_)));
  return first_failure_;
}

}  // namespace buildml::server
