// Putting a manifest into a repository with all that it refers to.

#ifndef COMMON_REGISTRY_TRANSFER_H_
#define COMMON_REGISTRY_TRANSFER_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "common/registry/documents.h"
#include "common/registry/repository.h"

namespace buildml::registry {

// Where manifests and blobs come from.
struct Source {
  // The source's name in messages.
  std::string name;
  // Fetches a manifest, and checks it against the digest.
  std::function<absl::StatusOr<Manifest>(const std::string& digest)> manifest;
  // Opens a blob, whose bytes are not checked against the digest.
  std::function<absl::StatusOr<http::ByteSource>(const std::string& digest)> blob;
  // The source's repository name, if it is in the destination's registry and blobs can be mounted.
  std::string mount_from;
};

// Copies the manifest `digest` and all that it refers to. Fetches only what `to` lacks, and stores
// a manifest only after its parts.
absl::Status Transfer(const Source& from, const std::string& digest, Repository& to);

}  // namespace buildml::registry

#endif  // COMMON_REGISTRY_TRANSFER_H_
