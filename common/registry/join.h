// Choosing the entries of a multi-platform index.

#ifndef COMMON_REGISTRY_JOIN_H_
#define COMMON_REGISTRY_JOIN_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/registry/documents.h"
#include "common/registry/repository.h"

namespace buildml::registry {

// An image or an attestation, and where it is.
struct Member {
  Descriptor entry;
  Repository* repository = nullptr;
};

// The images that `reference` holds, with its indexes flattened.
absl::StatusOr<std::vector<Member>> MembersOf(Repository& repository, const std::string& reference);

// Drops repeats and sorts the members: images by platform, then attestations. Two images for one
// platform are kInvalidArgument.
absl::StatusOr<std::vector<Member>> Arrange(std::vector<Member> members);

}  // namespace buildml::registry

#endif  // COMMON_REGISTRY_JOIN_H_
