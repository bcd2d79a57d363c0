#include "agent/main/state_folder.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "agent/state/trash.h"
#include "common/base/digest.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

absl::StatusOr<std::string> InstanceId(const Path& file) {
  if (!Exists(file)) RETURN_IF_ERROR(WriteFileDurably(file, RandomHex(16) + "\n"));
  ASSIGN_OR_RETURN(std::string id, ReadFile(file));
  absl::StripAsciiWhitespace(&id);
  if (IsHex(id, 32)) return id;
  return absl::DataLossError(file.string() + " is damaged; delete it to get a new identity");
}

}  // namespace

absl::StatusOr<StateFolder> StateFolder::Open(const Path& path) {
  std::error_code error;
  StateFolder state = {.root = std::filesystem::weakly_canonical(absolute(path, error), error)};
  if (error) {
    return absl::InvalidArgumentError("cannot use " + path.string() + ": " + error.message());
  }
  if (absl::StrContains(state.root.string(), ':')) {
    return absl::InvalidArgumentError("the state folder " + state.root.string() +
                                      " has \":\" in its path, which git and engines cannot take");
  }
  RETURN_IF_ERROR(MakeDirectories(state.root, 0700));
  absl::StatusOr<Fd> lock = LockFile(state.root / "lock");
  if (absl::IsAlreadyExists(lock.status())) {
    return absl::AlreadyExistsError("another agent is using the state folder " +
                                    state.root.string());
  }
  ASSIGN_OR_RETURN(state.lock, std::move(lock));
  // Refuses a folder that no agent has used if it has entries with these names, because the agent
  // deletes files under them.
  const bool used = Exists(state.root / "instance-id");
  for (const char* name :
       {"artifacts", "attempts", "caches", "compiles", "images", "mirrors", "tmp", "trash"}) {
    if (used || !Exists(state.root / name)) continue;
    return absl::InvalidArgumentError(state.root.string() +
                                      " holds other files; give the agent a folder of its own");
  }
  ASSIGN_OR_RETURN(state.instance_id, InstanceId(state.root / "instance-id"));
  Trash(state.root).Discard(state.root / "tmp");
  for (const char* name : {"artifacts", "attempts", "caches", "compiles", "mirrors", "tmp"}) {
    RETURN_IF_ERROR(MakeDirectories(state.root / name, 0700));
  }
  return state;
}

}  // namespace buildml::agent
