// Reading and writing many blobs with one git process.

#ifndef COMMON_GIT_BLOBS_H_
#define COMMON_GIT_BLOBS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "common/git/repository.h"

namespace buildml::git {

absl::StatusOr<std::vector<int64_t>> BlobSizes(const Repository& repository,
                                               const std::vector<std::string>& ids);

// Gives `sink` the blobs in order, a piece at a time, each piece with its blob's place in `ids`.
absl::Status ReadBlobs(const Repository& repository, const std::vector<std::string>& ids,
                       const std::function<void(size_t, absl::string_view)>& sink);

// Returns the blob id of each file's exact bytes, with no filters. StoreFiles also writes the
// blobs.
absl::StatusOr<std::vector<std::string>> HashFiles(const Repository& repository,
                                                   const std::vector<Path>& files);
absl::StatusOr<std::vector<std::string>> StoreFiles(const Repository& repository,
                                                    const std::vector<Path>& files);

// Writes a tree of plain files and returns its id. `blobs` maps file names, which have no "/", to
// blob ids.
absl::StatusOr<std::string> StoreFlatTree(const Repository& repository,
                                          const std::map<std::string, std::string>& blobs);

// Parses a blob in git's config format, such as .gitmodules, into values by full name. A repeated
// name keeps its last value.
absl::StatusOr<std::map<std::string, std::string>> ReadConfigBlob(const Repository& repository,
                                                                  const std::string& id);

}  // namespace buildml::git

#endif  // COMMON_GIT_BLOBS_H_
