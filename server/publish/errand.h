// What sending a parcel outside works with.

#ifndef SERVER_PUBLISH_ERRAND_H_
#define SERVER_PUBLISH_ERRAND_H_

#include <functional>

#include "server/artifacts/blob_store.h"
#include "server/publish/ledger.h"
#include "server/source/remote.h"

namespace buildml::server::publish {

// For one thread, which holds the destination's lock unless this is a dry run.
struct Errand {
  BlobStore& blobs;
  Ledger& ledger;
  RetryPolicy retry;
  // Look, and write nothing.
  bool dry_run = false;
  // True ends the work with kCancelled.
  std::function<bool()> stopped;
};

}  // namespace buildml::server::publish

#endif  // SERVER_PUBLISH_ERRAND_H_
