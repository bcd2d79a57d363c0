#include "server/publish/destinations/sent_files.h"

#include "server/publish/index/catalog.h"

namespace buildml::server::publish {

absl::StatusOr<std::optional<SentFiles::Line>> SentFiles::Find(const std::string& file_name) const {
  std::optional<Line> line;
  const auto take = [&line](const Row& row) -> absl::Status {
    ASSIGN_OR_RETURN(v1::IndexFile file, row.Parse<v1::IndexFile>(1));
    line = Line{static_cast<State>(row.Int(0)), std::move(file)};
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(readers_.Read([&](Database& database) {
    return database.Query(
        "SELECT state, record FROM sent_files WHERE destination = ? AND identity = ?",
        {destination_, Blob{IdentityOf(file_name)}}, take);
  }));
  return line;
}

absl::Status SentFiles::Check(const PublishFiles& files) const {
  for (const PublishFile& item : files) {
    ASSIGN_OR_RETURN(const std::optional<Line> line, Find(item.file.file_name()));
    if (line && line->state != State::kSending && line->file.sha256() != item.file.sha256()) {
      return index::OtherBytes(destination_, line->file.file_name(), line->file.sha256(),
                               item.file.sha256());
    }
  }
  return absl::OkStatus();
}

absl::Status SentFiles::Send(const v1::IndexFile& file, const std::function<absl::Status()>& send) {
  RETURN_IF_ERROR(
      loop_.Call([&](LoopContext& ctx) { return Write(ctx.database, file, State::kSending); }));
  RETURN_IF_ERROR(send());
  return loop_.Call([&](LoopContext& ctx) { return Write(ctx.database, file, State::kSent); });
}

absl::Status SentFiles::MarkWhole(const PublishFiles& files) {
  return loop_.Call([&](LoopContext& ctx) -> absl::Status {
    for (const PublishFile& item : files)
      RETURN_IF_ERROR(Write(ctx.database, item.file, State::kWhole));
    return absl::OkStatus();
  });
}

// A state never falls: a file that was deleted and is sent again stays bound to its bytes.
absl::Status SentFiles::Write(Database& database, const v1::IndexFile& file, State state) const {
  return database.Execute(
      "INSERT INTO sent_files VALUES (?1, ?2, ?3, ?4) "
      "ON CONFLICT DO UPDATE SET state = max(state, ?3), record = ?4",
      {destination_, Blob{IdentityOf(file.file_name())}, static_cast<int64_t>(state),
       Blob{file.SerializeAsString()}});
}

}  // namespace buildml::server::publish
