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
  // For messages.
  std::string name;
  // Checked against the digest.
  std::function<absl::StatusOr<Manifest>(const std::string& digest)> manifest;
  // Not checked.
  std::function<absl::StatusOr<http::ByteSource>(const std::string& digest)> blob;
  // Its name, if it is a repository of the destination's registry.
  std::string mount_from;
};

// Asks `from` only for what `to` lacks, and stores a manifest only after its parts.
absl::Status Transfer(const Source& from, const std::string& digest, Repository& to);

}  // namespace buildml::registry

#endif  // COMMON_REGISTRY_TRANSFER_H_
