#include "common/api/volumes.h"

#include "absl/strings/str_cat.h"
#include "common/base/paths.h"
#include "common/base/text.h"

namespace buildml {

const v1::AllowedVolume* WritableVolumeAbove(const std::string& path,
                                             const AllowedVolumes& allowed) {
  for (const v1::AllowedVolume& entry : allowed) {
    if (entry.writable() && path != entry.path() && IsAtOrUnder(path, entry.path())) return &entry;
  }
  return nullptr;
}

std::string WhyVolumeIsRefused(const v1::Volume& volume, const AllowedVolumes& allowed) {
  const auto refusal = [&volume](const auto&... why) {
    return absl::StrCat("the job mounts ", Shorten(volume.source()), why...);
  };
  if (const v1::AllowedVolume* above = WritableVolumeAbove(volume.source(), allowed)) {
    return refusal(", and the agent's writable volume ", Shorten(above->path()),
                   " can be mounted only as a whole");
  }
  bool is_listed = false;
  for (const v1::AllowedVolume& entry : allowed) {
    if (!IsAtOrUnder(volume.source(), entry.path())) continue;
    if (entry.writable() || !volume.writable()) return "";
    is_listed = true;
  }
  return is_listed ? refusal(" with :rw, and the agent's \"volumes\" allow it only read-only")
                   : refusal(", which is not among the agent's \"volumes\"");
}

}  // namespace buildml
