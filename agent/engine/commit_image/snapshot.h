// Turning what an engine saved of a finished container into an OCI layout.

#ifndef AGENT_ENGINE_COMMIT_IMAGE_SNAPSHOT_H_
#define AGENT_ENGINE_COMMIT_IMAGE_SNAPSHOT_H_

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/engine/commit_image/tar.h"
#include "agent/state/masker.h"

namespace buildml::agent {

// An image label that lists, joined with ":", the paths of the image's workspaces that have files
// in them.
inline constexpr char kWorkspaceLabel[] = "buildml.workspace";

struct Snapshot {
  // The folders to create for the OCI layout and for temporary files. `scratch` may be deleted
  // afterwards, and must be on the same file system as `layout`.
  Path layout;
  Path scratch;
  // The name of the image that the engine made of the container.
  std::string tag;
  std::string workdir;
  // The container's mount points other than `workdir`.
  std::set<std::string> mounts;
  // Opens the workspace's files. Unset if the image is not to hold the workspace.
  std::function<absl::StatusOr<EntryReader>()> open_workspace;
  SecretForms secrets;
  absl::Time created;
  Cancelled cancelled;
};

// Writes the OCI layout: the layers and config of the container's image, and one more layer.
// `saved` is what "ENGINE save" prints for that image and `snapshot.tag` together.
// kInvalidArgument: the job left something that cannot go into an image, such as a secret.
// kNotFound: the engine left out some of the image.
absl::Status WriteSnapshot(EntryReader& saved, const Snapshot& snapshot);

// Writes an image of one layer, from the output of "docker export" for the container and of "docker
// image inspect" for its image.
absl::Status WriteFlatSnapshot(EntryReader& exported, const std::string& inspected,
                               const Snapshot& snapshot);

// The paths in an image's kWorkspaceLabel that a mount at `workdir` hides.
std::vector<std::string> HiddenWorkspaces(const std::string& label, const std::string& workdir);

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_COMMIT_IMAGE_SNAPSHOT_H_
