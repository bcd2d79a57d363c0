#include "server/publish/ledger.h"

#include "server/index/catalog.h"

namespace buildml::server::publish {

absl::StatusOr<std::optional<Ledger::Line>> Ledger::Find(const std::string& file_name) const {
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

absl::Status Ledger::Check(const Parcel& parcel) const {
  for (const Item& item : parcel) {
    ASSIGN_OR_RETURN(const std::optional<Line> line, Find(item.file.file_name()));
    if (line && line->state != State::kSending && line->file.sha256() != item.file.sha256()) {
      return index::OtherBytes(destination_, line->file.file_name(), line->file.sha256(),
                               item.file.sha256());
    }
  }
  return absl::OkStatus();
}

absl::Status Ledger::Send(const v1::IndexFile& file, const std::function<absl::Status()>& send) {
  RETURN_IF_ERROR(
      loop_.Call([&](Turn& turn) { return Write(turn.database, file, State::kSending); }));
  RETURN_IF_ERROR(send());
  return loop_.Call([&](Turn& turn) { return Write(turn.database, file, State::kSent); });
}

absl::Status Ledger::MarkWhole(const Parcel& parcel) {
  return loop_.Call([&](Turn& turn) -> absl::Status {
    for (const Item& item : parcel) RETURN_IF_ERROR(Write(turn.database, item.file, State::kWhole));
    return absl::OkStatus();
  });
}

// A state never falls: a file that was deleted and is sent again stays bound to its bytes.
absl::Status Ledger::Write(Database& database, const v1::IndexFile& file, State state) const {
  return database.Execute(
      "INSERT INTO sent_files VALUES (?1, ?2, ?3, ?4) "
      "ON CONFLICT DO UPDATE SET state = max(state, ?3), record = ?4",
      {destination_, Blob{IdentityOf(file.file_name())}, static_cast<int64_t>(state),
       Blob{file.SerializeAsString()}});
}

}  // namespace buildml::server::publish
