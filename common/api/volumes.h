// Which paths of a host a job may mount. The scheduler and the agent go by the same rule.

#ifndef COMMON_API_VOLUMES_H_
#define COMMON_API_VOLUMES_H_

#include <string>

#include "buildml/v1/host.pb.h"
#include "buildml/v1/work.pb.h"

namespace buildml {

using AllowedVolumes = google::protobuf::RepeatedPtrField<v1::AllowedVolume>;

// The writable entry of `allowed` that `path` lies strictly under, or null. Such a path is never
// mounted, since another job could swap it for a symlink between the agent's check and the mount.
const v1::AllowedVolume* WritableVolumeAbove(const std::string& path,
                                             const AllowedVolumes& allowed);

// Why an agent with the list `allowed` does not let a job mount `volume`. Empty if it does. Every
// path must be clean, and nothing is looked up.
std::string WhyVolumeIsRefused(const v1::Volume& volume, const AllowedVolumes& allowed);

}  // namespace buildml

#endif  // COMMON_API_VOLUMES_H_
