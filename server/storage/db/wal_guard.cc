#include "server/storage/db/wal_guard.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "server/storage/db/database.h"

namespace buildml::server {

absl::Mutex& WritePauseMutex() {
  static absl::Mutex mutex(absl::kConstInit);
  return mutex;
}

absl::StatusOr<std::unique_ptr<WalGuard>> WalGuard::Open(const Path& path) {
  ASSIGN_OR_RETURN(std::unique_ptr<Database> database,
                   Database::Open(path, Database::Access::kWrite));
  RETURN_IF_ERROR(database->RunScript("PRAGMA wal_autocheckpoint = 0"));
  return std::make_unique<WalGuard>(std::move(database));
}

WalGuard::WalGuard(std::unique_ptr<Database> database) : database_(std::move(database)) {}

WalGuard::~WalGuard() = default;

absl::Status WalGuard::Pin() {
  return database_->RunScript("BEGIN; SELECT 1 FROM sqlite_schema LIMIT 1");
}

absl::Status WalGuard::WhilePinned(bool add_frame, const Work& work) {
  const absl::Cleanup unpin = [this] { database_->RunScript("ROLLBACK").IgnoreError(); };
  const Work write_and_pin = [this]() -> absl::Status {
    ASSIGN_OR_RETURN(const int64_t format, database_->Int("PRAGMA user_version"));
    RETURN_IF_ERROR(database_->RunScript(absl::StrCat("PRAGMA user_version = ", format)));
    return Pin();
  };
  RETURN_IF_ERROR(add_frame ? WhileWritesWait(write_and_pin) : Pin());
  return work();
}

absl::Status WalGuard::WhileWritesWait(const Work& work) {
  const absl::WriterMutexLock pause(&WritePauseMutex());
  return work();
}

}  // namespace buildml::server
