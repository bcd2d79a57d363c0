// The content of Git LFS files, kept in a mirror as git blobs. It then reaches agents, backups and
// a standby as all other source does.

#ifndef SERVER_STORAGE_GIT_LFS_STORE_H_
#define SERVER_STORAGE_GIT_LFS_STORE_H_

#include <map>
#include <string>
#include <utility>

#include "server/storage/git/mirrors.h"

namespace buildml::server {

// Blob ids, by the SHA-256 of their content.
using LfsBlobs = std::map<std::string, std::string>;

// The objects that came to a mirror from one place. A run gets only those from a place that it may
// read itself, so knowing an object's digest is not enough to get it. Thread-safe.
class LfsStore {
 public:
  static LfsStore OfWorkingTrees(Mirrors& mirrors, const std::string& mirror);
  // `endpoint` is as for FetchLfsFiles.
  static LfsStore OfRemote(Mirrors& mirrors, const std::string& mirror,
                           const Mirrors::Remote& remote, const std::string& endpoint);

  absl::StatusOr<LfsBlobs> List() const;
  // Records blobs that are already in the mirror. The caller must have checked their digests.
  absl::Status Add(const LfsBlobs& blobs) const;
  // Adds the files of a tree in the mirror, hashing each to get its digest.
  absl::Status AddTree(const std::string& tree) const;

 private:
  LfsStore(Mirrors& mirrors, std::string mirror, std::string ref)
      : mirrors_(mirrors), mirror_(std::move(mirror)), ref_(std::move(ref)) {}

  Mirrors& mirrors_;
  std::string mirror_;
  // Names a tree with one file for each object, called by its digest.
  std::string ref_;
};

}  // namespace buildml::server

#endif  // SERVER_STORAGE_GIT_LFS_STORE_H_
