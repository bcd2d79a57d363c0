// The statuses that a commit shows when several runs report on it under one name. No I/O.

#ifndef SERVER_FORGE_STATUSES_COMBINE_H_
#define SERVER_FORGE_STATUSES_COMBINE_H_

#include <string>
#include <vector>

#include "buildml/v1/repos.pb.h"
#include "buildml/v1/triggers.pb.h"
#include "server/storage/db/commit_statuses.h"

namespace buildml::server {

// The statuses to send after a source of `changed_ref`, which is among `sources`, has changed. The
// first has the shared name, and the worst state among the most trusted refs. If there are several
// refs, the others have a ref in their name and that ref's own state.
std::vector<StatusSource> CombineStatuses(const v1::Repo& repo,
                                          const std::vector<StatusSource>& sources,
                                          const std::string& changed_ref);

}  // namespace buildml::server

#endif  // SERVER_FORGE_STATUSES_COMBINE_H_
