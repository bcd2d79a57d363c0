// Finding the tests that an attempt passed after they had failed on the same inputs.

#ifndef SERVER_AGENTS_FLAKY_TESTS_H_
#define SERVER_AGENTS_FLAKY_TESTS_H_

#include "buildml/v1/agent.pb.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Adds those tests to the outcome in `report`, so that they are stored with it. The agent's right
// to the report's attempt and blobs must have been checked. It may read a blob, so it is not for
// the loop's thread.
absl::Status AddFlakyTests(Readers& readers, BlobStore& blobs, v1::AttemptReport& report);

}  // namespace buildml::server

#endif  // SERVER_AGENTS_FLAKY_TESTS_H_
