// SQLite, with every result code checked and every value bound.

#ifndef SERVER_STORAGE_DB_DATABASE_H_
#define SERVER_STORAGE_DB_DATABASE_H_

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/base/status.h"
#include "server/storage/db/readers.h"

struct sqlite3;
struct sqlite3_stmt;

namespace buildml::server {

struct Blob {
  absl::string_view bytes;
};

// A statement's parameter. It borrows its text.
using SqlValue = std::variant<std::monostate, int64_t, absl::string_view, Blob>;
using SqlValues = std::initializer_list<SqlValue>;

// A result row; valid during the callback that is given it.
class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

  bool IsNull(int column) const;
  int64_t Int(int column) const;
  std::string Text(int column) const { return std::string(View(column)); }

  template <typename Message>
  absl::StatusOr<Message> Parse(int column) const {
    Message message;
    const absl::string_view bytes = View(column);
    if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return message;
    return absl::DataLossError("the database holds a damaged record");
  }

 private:
  absl::string_view View(int column) const;

  sqlite3_stmt* statement_;
};

// One connection, for one thread at a time. Its errors are kUnavailable. A statement may not be
// run from its own row callback.
class Database {
 public:
  enum class Access { kRead, kWrite };
  using RowReader = std::function<absl::Status(const Row&)>;

  static absl::StatusOr<std::unique_ptr<Database>> Open(const Path& path, Access access);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  absl::Status RunScript(const std::string& sql);
  absl::Status Execute(absl::string_view sql, SqlValues values = {});
  absl::Status Query(absl::string_view sql, SqlValues values, const RowReader& read);
  // The first column of the last row; zero if there is none.
  absl::StatusOr<int64_t> Int(absl::string_view sql, SqlValues values = {});
  absl::StatusOr<std::vector<std::string>> Texts(absl::string_view sql, SqlValues values = {});

  // The first column of each row, parsed as a Message.
  template <typename Message>
  absl::StatusOr<std::vector<Message>> Messages(absl::string_view sql, SqlValues values = {}) {
    std::vector<Message> messages;
    RETURN_IF_ERROR(Query(sql, values, [&messages](const Row& row) -> absl::Status {
      ASSIGN_OR_RETURN(messages.emplace_back(), row.Parse<Message>(0));
      return absl::OkStatus();
    }));
    return messages;
  }

  // The first column of the first row, or `if_none`.
  template <typename Message>
  absl::StatusOr<Message> One(absl::string_view sql, SqlValues values, absl::Status if_none) {
    ASSIGN_OR_RETURN(std::vector<Message> messages, Messages<Message>(sql, values));
    if (messages.empty()) return if_none;
    return std::move(messages.front());
  }

  // DefineFunction makes one of these callable from SQL. Returning nullopt fails the statement.
  using BlobFunction = std::optional<std::string> (*)(const std::string&);
  absl::Status DefineFunction(const char* name, BlobFunction function);

  // Lets this connection keep up to 32 MiB of pages, which holds those that a busy fleet rereads.
  absl::Status GrowPageCache() { return RunScript("PRAGMA cache_size = -32768"); }

  // Rows that the last statement changed.
  int64_t changes() const;
  // Rows changed since the connection was opened.
  int64_t total_changes() const;

  // Writes a durable copy of one committed state to the new file `path`. Writers go on meanwhile.
  absl::Status CopyTo(const Path& path);

  // Runs `work` in a transaction. Nothing is kept if it fails, or if any statement in it did.
  absl::Status Transact(const std::function<absl::Status()>& work);

 private:
  explicit Database(sqlite3* handle) : handle_(handle) {}
  absl::Status Failure();

  sqlite3* handle_;
  absl::flat_hash_map<std::string, sqlite3_stmt*> statements_;
  absl::Status first_failure_;
};

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_DATABASE_H_
