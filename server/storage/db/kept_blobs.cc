#include "server/storage/db/kept_blobs.h"

#include <vector>

#include "server/storage/db/database.h"

namespace buildml::server {
namespace {

absl::StatusOr<std::vector<KeptBlob>> KeptBlobsAfter(Database& database, const std::string& after) {
  std::vector<KeptBlob> page;
  RETURN_IF_ERROR(database.Query(
      "SELECT sha256, size FROM execution_files WHERE sha256 > ?1 UNION "
      "SELECT sha256, size FROM blob_pins WHERE sha256 > ?1 ORDER BY 1, 2 LIMIT 1000",
      {after}, [&page](const Row& row) {
        if (page.empty() || page.back().sha256 != row.Text(0)) {
          page.push_back({row.Text(0), row.Int(1)});
        }
        return absl::OkStatus();
      }));
  return page;
}

}  // namespace

absl::Status ForEachKeptBlob(Readers& readers,
                             const std::function<absl::Status(const KeptBlob&)>& visit) {
  for (std::string after;;) {
    ASSIGN_OR_RETURN(const std::vector<KeptBlob> page, readers.Get(KeptBlobsAfter, after));
    if (page.empty()) return absl::OkStatus();
    for (const KeptBlob& blob : page) RETURN_IF_ERROR(visit(blob));
    after = page.back().sha256;
  }
}

}  // namespace buildml::server
