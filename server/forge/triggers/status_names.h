// The names under which pipelines report their commit statuses. No I/O.

#ifndef SERVER_FORGE_TRIGGERS_STATUS_NAMES_H_
#define SERVER_FORGE_TRIGGERS_STATUS_NAMES_H_

#include <map>
#include <string>

#include "buildml/v1/triggers.pb.h"
#include "server/forge/triggers/commits.h"

namespace buildml::server {

struct StatusName {
  // The whole name for a run of this kind of event. Empty if that is the default, as in v1::Run.
  std::string For(v1::EventKind kind) const;

  // The name without an event, such as "buildml/ci".
  std::string base;
  // Whether the file has `status_name` or `on.merge_group`, and so does not have the default name.
  bool is_chosen = false;
  // Whether pull requests and merge groups both report under `base` alone, so that it can be
  // required.
  bool is_shared = false;
  // Whether the file has `on.merge_group`.
  bool runs_in_queue = false;
};

// By path. A file whose name belongs to another has kInvalidArgument.
using StatusNames = std::map<std::string, absl::StatusOr<StatusName>>;

// Names the status of each of `built`, the files of the commit that is built. A name that the same
// file chooses among `trusted`, the files of a protected branch, comes first. A fork's files choose
// none, so a fork cannot report under the name of another pipeline or of another CI.
StatusNames NameStatuses(const TriggersByFile& trusted, const TriggersByFile& built, bool is_fork);

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_STATUS_NAMES_H_
