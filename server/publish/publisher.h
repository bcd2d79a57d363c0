// Carrying out `publish` jobs.

#ifndef SERVER_PUBLISH_PUBLISHER_H_
#define SERVER_PUBLISH_PUBLISHER_H_

#include "server/control/core.h"
#include "server/publish/settings.h"

namespace buildml::server::publish {

// Has `core`, which must not have started, publish with these settings. It empties `scratch`, and
// uses it for files on their way to buckets.
absl::Status Install(Core& core, const Settings& settings, const Path& scratch);

}  // namespace buildml::server::publish

#endif  // SERVER_PUBLISH_PUBLISHER_H_
