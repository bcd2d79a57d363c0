#include "server/api/grpc/rpc_util.h"

#include "absl/strings/str_cat.h"
#include "server/storage/db/runs.h"

namespace buildml::server {

absl::Status CheckSeesRun(Readers& readers, const Caller& caller, RunId run) {
  if (caller.SeesEverything()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const records::RunRecord record, readers.Get(ReadRun, run));
  if (caller.MaySee(record.run().repository())) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("there is no run ", Raw(run)));
}

}  // namespace buildml::server
