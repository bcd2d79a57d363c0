// What a commit shows when several runs report on it under one name. No I/O.

#ifndef SERVER_FORGE_STATUSES_COMBINE_H_
#define SERVER_FORGE_STATUSES_COMBINE_H_

#include <string>
#include <vector>

#include "buildml/v1/repos.pb.h"
#include "buildml/v1/triggers.pb.h"

namespace buildml::server {

// The latest state of one run, or of one pipeline that could not start.
struct StatusSource {
  // In full.
  std::string ref;
  bool is_fork = false;
  int64_t delivery_id = 0;
  v1::CommitStatus status;
};

// The statuses to send after a source of `changed_ref`, which is among `sources`, has changed. The
// first has the shared name, and the worst state among the most trusted refs. If there are several
// refs, the others have a ref in their name and that ref's own state.
std::vector<StatusSource> CombineStatuses(const v1::Repo& repo,
                                          const std::vector<StatusSource>& sources,
                                          const std::string& changed_ref);

}  // namespace buildml::server

#endif  // SERVER_FORGE_STATUSES_COMBINE_H_
