// Sending files to a folder of a bucket.

#ifndef SERVER_PUBLISH_DESTINATIONS_BUCKET_H_
#define SERVER_PUBLISH_DESTINATIONS_BUCKET_H_

#include "server/publish/destinations/publish_context.h"
#include "server/publish/destinations/rclone.h"

namespace buildml::server::publish {

// Compares every file with what the folder holds, and only then uploads those that it lacks. With
// `static_index`, pages for pip follow the last file. Files pass through `scratch`, one at a time.
// kAlreadyExists: the folder has one of the names with other bytes.
absl::Status PublishToBucket(const Rclone& folder, const PublishContext& context,
                             const Path& scratch, bool static_index, PublishFiles& files);

}  // namespace buildml::server::publish

#endif  // SERVER_PUBLISH_DESTINATIONS_BUCKET_H_
