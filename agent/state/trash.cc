#include "agent/state/trash.h"

#include "agent/os/files.h"
#include "common/base/digest.h"
#include "common/base/log.h"

namespace buildml::agent {

bool Trash::Discard(const Path& path) const {
  if (RemoveTree(path).ok()) return true;
  Postpone(path);
  return false;
}

void Trash::Postpone(const Path& path) const {
  absl::Status moved = MakeFolder(folder_, 0700);
  if (moved.ok()) moved = Rename(path, folder_ / RandomHex(16));
  if (!moved.ok()) LogWarning("cannot discard ", path.string(), ": ", moved.message());
}

std::optional<Path> Trash::MoveAside(const Path& path) const {
  // Moves it into a folder that exists already, because a full disk has no room for a new one.
  Path doomed = scratch_ / RandomHex(8);
  if (!Rename(path, doomed).ok()) return std::nullopt;
  return doomed;
}

}  // namespace buildml::agent
