// The tools for sending files to one outside destination.

#ifndef SERVER_PUBLISH_DESTINATIONS_PUBLISH_CONTEXT_H_
#define SERVER_PUBLISH_DESTINATIONS_PUBLISH_CONTEXT_H_

#include <functional>
#include <string>

#include "server/publish/destinations/sent_files.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/git/remote.h"

namespace buildml::server::publish {

// Used by one thread, which holds the destination's lock unless this is a dry run.
struct PublishContext {
  BlobStore& blobs;
  SentFiles& sent_files;
  RetryPolicy retry;
  // If true, the destination is only compared with the files, and nothing is written.
  bool dry_run = false;
  // Polled during the work, which ends with kCancelled once this returns true.
  std::function<bool()> stopped;
  // Adds a remark to the destination's name in the jobs' reason, in place of the last one.
  std::function<void(const std::string&)> remark;
};

}  // namespace buildml::server::publish

#endif  // SERVER_PUBLISH_DESTINATIONS_PUBLISH_CONTEXT_H_
