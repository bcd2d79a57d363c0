// The bytes that many rows have in common. A part is deleted with the last row that names it.

#ifndef SERVER_STORAGE_DB_SHARED_PARTS_H_
#define SERVER_STORAGE_DB_SHARED_PARTS_H_

#include <string>

#include "server/footprint/delta.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Stores the part unless it is there, and returns its id, or zero for null. A row must then name it
// in the same transaction.
absl::StatusOr<int64_t> KeepSharedPart(Database& database, const SharedPart* part);

// Reads parts within one transaction, and remembers the last.
class SharedPartReader {
 public:
  explicit SharedPartReader(Database& database) : database_(database) {}

  // The part's bytes, until the next call.
  absl::StatusOr<absl::string_view> Read(int64_t id);
  // The value that a row stores as `bytes`. `base_id` is zero for a row with no base.
  absl::StatusOr<std::string> Unpack(int64_t base_id, std::string bytes);

  template <typename Message>
  absl::StatusOr<Message> UnpackAs(int64_t base_id, std::string bytes) {
    ASSIGN_OR_RETURN(const std::string value, Unpack(base_id, std::move(bytes)));
    Message message;
    if (message.ParseFromString(value)) return message;
    return absl::DataLossError("the database holds a damaged record");
  }

 private:
  Database& database_;
  int64_t last_id_ = 0;
  std::string last_;
};

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_SHARED_PARTS_H_
