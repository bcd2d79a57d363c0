#include "server/storage/db/wal_guard.h"

#include <atomic>
#include <thread>

#include "server/storage/db/database.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

struct GuardedDatabase {
  GuardedDatabase() { Ok(database->RunScript("CREATE TABLE numbers (n)")); }

  absl::Status Insert() const {
    return database->Transact([&] { return database->Execute("INSERT INTO numbers VALUES (1)"); });
  }

  // Whether the log starts over at a write that follows a checkpoint, which changes its header.
  bool StartsOver() const {
    const auto header = [this] { return Ok(ReadFile(file.string() + "-wal")).substr(0, 32); };
    const std::string before = header();
    Ok(database->RunScript("PRAGMA wal_checkpoint"));
    Ok(Insert());
    return header() != before;
  }

  TempDir folder = Ok(TempDir::Create());
  Path file = folder.path() / "test.db";
  std::unique_ptr<Database> database = Ok(Database::Open(file, Database::Access::kWrite));
};

TEST_CASE_METHOD(GuardedDatabase, "a pinned log does not start over, even if it was all copied") {
  const std::unique_ptr<WalGuard> guard = Ok(WalGuard::Open(file));
  Ok(database->RunScript("PRAGMA wal_checkpoint"));
  for (const bool add_frame : {true, false}) {
    Ok(guard->WhilePinned(add_frame, [this] {
      CHECK(!StartsOver());
      CHECK(!StartsOver());
      return absl::OkStatus();
    }));
  }
  CHECK(StartsOver());
}

TEST_CASE_METHOD(GuardedDatabase, "no commit comes while writes wait, and reads go on") {
  std::atomic<bool> is_done = false;
  std::thread writer([&] {
    while (!is_done) Insert().IgnoreError();
  });
  Readers readers(file);
  const auto count = [&readers] {
    return readers.Get([](Database& read) { return read.Int("SELECT count(*) FROM numbers"); })
        .value_or(-1);
  };
  for (int pauses = 0; pauses < 5; ++pauses) {
    int64_t paused_at = 0;
    const absl::Status status = WalGuard::WhileWritesWait([&] {
      paused_at = count();
      for (int reads = 0; reads < 200; ++reads) {
        if (count() != paused_at) return absl::InternalError("a commit came");
      }
      return absl::OkStatus();
    });
    CHECK(status.ok());
    CHECK(paused_at >= 0);
    while (count() == paused_at) std::this_thread::yield();
  }
  is_done = true;
  writer.join();
}

}  // namespace
}  // namespace buildml::server
