// Reading the database from any thread.

#ifndef SERVER_STORAGE_DB_READERS_H_
#define SERVER_STORAGE_DB_READERS_H_

#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/base/file.h"
#include "common/base/status.h"

namespace buildml::server {

// A connection. Code outside this folder only passes one on, and so can run no SQL of its own.
class Database;

// Read-only connections, lent to any thread. Thread-safe.
class Readers {
 public:
  explicit Readers(Path path);
  ~Readers();

  const Path& path() const { return path_; }

  // Calls `work` with a connection that sees one committed state throughout.
  absl::Status Read(const std::function<absl::Status(Database&)>& work);

  // Calls `query(database, args...)` and returns its StatusOr.
  template <typename Query, typename... Args>
  auto Get(Query query, const Args&... args) {
    std::invoke_result_t<Query, Database&, const Args&...> result;
    const absl::Status status = Read([&](Database& database) {
      result = query(database, args...);
      return result.status();
    });
    if (!status.ok()) result = status;
    return result;
  }

 private:
  const Path path_;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<Database>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_READERS_H_
