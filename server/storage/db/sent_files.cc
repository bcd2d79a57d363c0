#include "server/storage/db/sent_files.h"

#include "server/storage/db/database.h"

namespace buildml::server {

absl::StatusOr<std::optional<SentFile>> FindSentFile(Database& database,
                                                     const std::string& destination,
                                                     const std::string& identity) {
  std::optional<SentFile> found;
  RETURN_IF_ERROR(
      database.Query("SELECT state, record FROM sent_files WHERE destination = ? AND identity = ?",
                     {destination, Blob{identity}}, [&found](const Row& row) -> absl::Status {
                       ASSIGN_OR_RETURN(v1::IndexFile file, row.Parse<v1::IndexFile>(1));
                       found = SentFile{static_cast<SentState>(row.Int(0)), std::move(file)};
                       return absl::OkStatus();
                     }));
  return found;
}

absl::Status SaveSentFile(Database& database, const std::string& destination,
                          const std::string& identity, const SentFile& sent) {
  return database.Execute(
      "INSERT INTO sent_files VALUES (?1, ?2, ?3, ?4) "
      "ON CONFLICT DO UPDATE SET state = max(state, ?3), record = ?4",
      {destination, Blob{identity}, static_cast<int64_t>(sent.state),
       Blob{sent.file.SerializeAsString()}});
}

}  // namespace buildml::server
