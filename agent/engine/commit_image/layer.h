// The one layer that a job adds to its image.

#ifndef AGENT_ENGINE_COMMIT_IMAGE_LAYER_H_
#define AGENT_ENGINE_COMMIT_IMAGE_LAYER_H_

#include <map>
#include <memory>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "agent/engine/commit_image/tar.h"
#include "agent/state/masker.h"

namespace buildml::agent {

// An engine lists a folder among a container's changes only if something in it changed. An empty
// file of this name, put beside the workspace, brings along the folders above it with their owners
// and modes, and shows where symlinks on the way lead. It sorts first, and is left out of the
// layer.
inline constexpr char kAnchorName[] = "!buildml-anchor";

// Writes the layer as a tar file. Content that cannot go into an image, such as a secret, is
// kInvalidArgument. Not thread-safe.
class LayerWriter {
 public:
  // `mounts` are the absolute paths, besides `workdir`, where something was mounted. Set
  // `workspace` if AddWorkspace will be called. `secrets` must outlive this object.
  LayerWriter(ByteSink sink, const std::string& workdir, bool workspace,
              const std::set<std::string>& mounts, const SecretForms& secrets);

  // Adds the engine's tar of what changed, or of the whole container, leaving out empty mount
  // points and the folders made for them.
  absl::Status AddChanges(EntryReader& changes);
  // Adds the workspace, which replaces whatever the image had at its path. Call it after
  // AddChanges. Returns whether the workspace has anything in it.
  absl::StatusOr<bool> AddWorkspace(EntryReader& workspace);
  absl::Status Close() { return tar_.Close(); }

 private:
  using Entry = std::unique_ptr<archive_entry, void (*)(archive_entry*)>;

  bool IsLeftOut(const std::string& path) const;
  bool MayBeMadeForMount(archive_entry* entry) const;
  absl::Status WriteFoldersAbove(const std::string& path);
  absl::Status Copy(archive_entry* entry, EntryReader& from);
  absl::Status CheckHeader(archive_entry* entry) const;
  absl::Status HideLowerLayers();

  TarWriter tar_;
  const SecretForms& secrets_;
  const bool workspace_;
  // The workspace's path as given, and with symlinks resolved. As in the layer, paths here have no
  // leading "/".
  const std::string workdir_;
  std::string real_workdir_;
  std::set<std::string> mounts_;
  // Folders that are written only if something in them is.
  std::map<std::string, Entry> waiting_;
};

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_COMMIT_IMAGE_LAYER_H_
