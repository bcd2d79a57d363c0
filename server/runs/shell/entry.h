// Who may enter which job.

#ifndef SERVER_RUNS_SHELL_ENTRY_H_
#define SERVER_RUNS_SHELL_ENTRY_H_

#include <string>

#include "absl/status/statusor.h"
#include "buildml/v1/shell.pb.h"
#include "server/access/auth/caller.h"
#include "server/loop/loop.h"

namespace buildml::server {

// A job's attempt, while its script runs or it is held.
struct LiveJob {
  std::string name;
  v1::Attempt attempt;
  // The scope of the job's execution, which a job of the protected scope may have started.
  std::string scope;
  v1::Hold hold;
  bool is_bake = false;
};

// kFailedPrecondition unless the job is live. Not from the loop's thread.
absl::StatusOr<LiveJob> FindLiveJob(Readers& readers, Loop& loop, RunId run,
                                    const std::string& selector);

// A shell reads the job's secrets and can change what it makes. Errors are those of OpenShell.
absl::StatusOr<v1::ShellEntry> AdmitToJob(const Caller& caller, const LiveJob& job, bool force);

}  // namespace buildml::server

#endif  // SERVER_RUNS_SHELL_ENTRY_H_
