// Storing the statements of provenance that must outlast a run.

#ifndef SERVER_MAINTENANCE_STATEMENT_KEEPER_H_
#define SERVER_MAINTENANCE_STATEMENT_KEEPER_H_

#include "server/scheduler/types.h"
#include "server/storage/db/retention_state.h"

namespace buildml::server {

// Stores the statements of what the run published or tagged, for good, and those of its builds that
// other runs have used. Each comes with the statements of all the builds behind it, in whichever
// run. Repeating it after a failure is safe.
absl::Status KeepStatementsOf(Readers& readers, const WriteDatabase& write, RunId run);

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_STATEMENT_KEEPER_H_
