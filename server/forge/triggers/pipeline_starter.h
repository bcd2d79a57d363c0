// Starting the pipelines that want an event.

#ifndef SERVER_FORGE_TRIGGERS_PIPELINE_STARTER_H_
#define SERVER_FORGE_TRIGGERS_PIPELINE_STARTER_H_

#include <vector>

#include "common/pipeline/triggers.h"
#include "server/forge/triggers/commits.h"
#include "server/runs/commands/run_commands.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Fills in `delivery.pipelines`, one outcome for each file at the event's commit. It may be called
// again for the same delivery, and then starts no run twice. An error means that another try may do
// better; the pipelines that it stopped are marked as failed, and the others have gone ahead.
// `unstarted` gets the pipelines that need a status though they have no run; see ReportUnstarted.
absl::Status StartPipelines(Readers& readers, RunCommands& runs, const pipeline::Limits& limits,
                            const v1::Repo& repo, const EventCommit& at, v1::Delivery& delivery,
                            std::vector<v1::Run>& unstarted,
                            const WorkBudget::Cancelled& cancelled);

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_PIPELINE_STARTER_H_
