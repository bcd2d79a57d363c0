// How the outputs of two builds differ, down to the files inside their wheels.

#ifndef SERVER_RUNS_COMPARISON_FILES_H_
#define SERVER_RUNS_COMPARISON_FILES_H_

#include "buildml/v1/comparison.pb.h"
#include "server/storage/blobs/blob_store.h"

namespace buildml::server {

// The longest that any list of differences in a JobComparison gets.
inline constexpr int kMostListedChanges = 200;

// Fills in `wheels` and `outputs`. It reads only the ZIP directory of each wheel that differs.
void CompareOutputs(BlobStore& blobs, const v1::Job& before, const v1::Job& after,
                    v1::JobComparison& comparison);

}  // namespace buildml::server

#endif  // SERVER_RUNS_COMPARISON_FILES_H_
