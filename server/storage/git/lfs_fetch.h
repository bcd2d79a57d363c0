// Bringing the content of Git LFS files into a mirror.

#ifndef SERVER_STORAGE_GIT_LFS_FETCH_H_
#define SERVER_STORAGE_GIT_LFS_FETCH_H_

#include <string>
#include <vector>

#include "common/git/conversions.h"
#include "server/storage/git/lfs_store.h"

namespace buildml::server {

// Gives blobs in `mirror` for at least `files`, and fetches those that never came from `remote`
// before. `endpoint` is the URL of its LFS server, or empty for the usual one. It blocks for
// one try, which keeps whatever arrives. An error names a file.
absl::StatusOr<LfsBlobs> FetchLfsFiles(Mirrors& mirrors, const std::string& mirror,
                                       const Mirrors::Remote& remote, const std::string& endpoint,
                                       const std::vector<git::LfsFile>& files);

// Adds the file's path and digest to the message of `status`.
absl::Status AboutLfsFile(const git::LfsFile& file, const absl::Status& status);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_LFS_FETCH_H_
