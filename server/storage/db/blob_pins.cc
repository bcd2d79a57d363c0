#include "server/storage/db/blob_pins.h"

#include "server/storage/db/database.h"
namespace buildml::server {

absl::Status PinBlob(Database& database, const std::string& owner, const std::string& sha256,
                     int64_t size) {
  return database.Execute("INSERT OR IGNORE INTO blob_pins VALUES (?, ?, ?)",
                          {sha256, owner, size});
}

absl::Status UnpinBlob(Database& database, const std::string& owner, const std::string& sha256) {
  return database.Execute("DELETE FROM blob_pins WHERE sha256 = ? AND owner = ?", {sha256, owner});
}

absl::StatusOr<Bytes> PinnedSize(Database& database) {
  ASSIGN_OR_RETURN(const int64_t size, database.Int("SELECT pinned_bytes FROM retention_state"));
  return Bytes(size);
}

absl::StatusOr<std::map<std::string, int64_t>> ListSetAside(Database& database) {
  std::map<std::string, int64_t> sizes;
  RETURN_IF_ERROR(database.Query("SELECT sha256, size FROM blob_pins WHERE owner IN (?, ?)",
                                 {kSetAsideUnknown, kSetAsidePublished}, [&sizes](const Row& row) {
                                   sizes[row.Text(0)] = row.Int(1);
                                   return absl::OkStatus();
                                 }));
  return sizes;
}

}  // namespace buildml::server
