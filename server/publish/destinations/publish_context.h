// The tools for sending files to one outside destination.

#ifndef SERVER_PUBLISH_DESTINATIONS_PUBLISH_CONTEXT_H_
#define SERVER_PUBLISH_DESTINATIONS_PUBLISH_CONTEXT_H_

#include <functional>

#include "server/publish/destinations/sent_files.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/git/remote.h"

namespace buildml::server::publish {

// Used by one thread, which holds the destination's lock unless this is a dry run.
struct PublishContext {
  BlobStore& blobs;
  SentFiles& sent_files;
  RetryPolicy retry;
  // Look, and write nothing.
  bool dry_run = false;
  // True ends the work with kCancelled.
  std::function<bool()> stopped;
};

}  // namespace buildml::server::publish

#endif  // SERVER_PUBLISH_DESTINATIONS_PUBLISH_CONTEXT_H_
