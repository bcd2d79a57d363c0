#include "server/storage/db/shared_parts.h"

#include "server/storage/db/database.h"

namespace buildml::server {

absl::StatusOr<int64_t> KeepSharedPart(Database& database, const SharedPart* part) {
  if (part == nullptr) return 0;
  ASSIGN_OR_RETURN(int64_t id,
                   database.Int("SELECT id FROM shared_parts WHERE digest = ?", {part->digest}));
  if (id != 0) return id;
  ASSIGN_OR_RETURN(id, database.Int("INSERT INTO shared_parts (digest) VALUES (?) RETURNING id",
                                    {part->digest}));
  RETURN_IF_ERROR(
      database.Execute("INSERT INTO shared_bytes VALUES (?, ?)", {id, Blob{part->compressed}}));
  return id;
}

absl::StatusOr<absl::string_view> SharedPartReader::Read(int64_t id) {
  if (id != last_id_) {
    ASSIGN_OR_RETURN(const std::vector<std::string> found,
                     database_.Texts("SELECT bytes FROM shared_bytes WHERE id = ?", {id}));
    if (found.empty()) return absl::DataLossError("the database has lost a part of a record");
    ASSIGN_OR_RETURN(last_, ApplyDelta(found.front(), ""));
    last_id_ = id;
  }
  return absl::string_view(last_);
}

absl::StatusOr<std::string> SharedPartReader::Unpack(int64_t base_id, std::string bytes) {
  if (base_id == 0) return bytes;
  ASSIGN_OR_RETURN(const absl::string_view base, Read(base_id));
  return ApplyDelta(bytes, base);
}

}  // namespace buildml::server
