#include <filesystem>

#include "client/backup/restore.h"
#include "client/backup/writer.h"
#include "common/api/data_folder.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "tests/support/testing.h"

namespace buildml::client {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

struct Backups {
  // Gives `writer` a file's three messages. Its digest is that of `original`.
  static absl::Status Send(BackupWriter& writer, const std::string& path,
                           const std::string& content, const std::string& original) {
    v1::BackupResponse entry;
    entry.mutable_entry()->set_path(path);
    entry.mutable_entry()->set_mode(0600);
    RETURN_IF_ERROR(writer.Take(entry));
    v1::BackupResponse data;
    data.set_data(content);
    RETURN_IF_ERROR(writer.Take(data));
    v1::BackupResponse end;
    end.set_sha256(Sha256Hex(original));
    return writer.Take(end);
  }

  void BackUp(const std::string& path, const std::string& content) const {
    BackupWriter writer(backup);
    Ok(writer.Start());
    Ok(Send(writer, path, content, content));
    Ok(writer.Finish());
  }

  absl::StatusOr<BackupSize> Restore() const {
    return RestoreBackup(backup, restored, {}, [](Bytes) { return absl::OkStatus(); });
  }

  const TempDir folder = Ok(TempDir::Create());
  const Path backup = folder.path() / "backup";
  const Path restored = folder.path() / "restored";
};

TEST_CASE_METHOD(Backups, "a file is restored with its name, content and mode") {
  const std::string name = "keys/a b\n\\é";
  BackUp(name, "key");
  CHECK(Ok(Restore()).files == 1);
  CHECK(Ok(ReadFile(restored / name)) == "key");
  CHECK(std::filesystem::status(restored / name).permissions() ==
        static_cast<std::filesystem::perms>(0600));
  CHECK_FALSE(Exists(restored / kRestoreMarker));
  CHECK_THAT(ErrorOf(Restore()), Has("is not empty"));
}

TEST_CASE_METHOD(Backups, "a damaged backup restores nothing") {
  BackUp("key", "old");
  Ok(WriteFile(backup / kBackupData / "key", "new"));
  CHECK_THAT(ErrorOf(Restore()), Has("key is not as it was written"));
  CHECK(std::filesystem::is_empty(restored));
}

TEST_CASE_METHOD(Backups, "a stream that is damaged, or names a path outside, leaves no backup") {
  {
    BackupWriter writer(backup);
    Ok(writer.Start());
    CHECK_THAT(ErrorOf(Send(writer, "../key", "old", "old")), Has("malformed"));
    CHECK_THAT(ErrorOf(Send(writer, "key", "new", "old")), Has("changed on its way"));
  }
  CHECK(std::filesystem::is_empty(backup));
  CHECK_THAT(ErrorOf(Restore()), Has("not a finished backup"));
}

}  // namespace
}  // namespace buildml::client
