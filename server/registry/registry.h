// Asking container registries what a tag stands for.

#ifndef SERVER_REGISTRY_REGISTRY_H_
#define SERVER_REGISTRY_REGISTRY_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/image_reference.h"

namespace buildml::server {

struct RegistryOptions {
  // Each HOST[:PORT], as images spell it, to try over plain HTTP before HTTPS. Loopback ones need
  // not be listed.
  std::vector<std::string> insecure_hosts;
  // For a whole look-up.
  absl::Duration timeout = absl::Seconds(20);
};

// Where to ask for an image's manifest, in the order to try.
std::vector<std::string> ManifestUrls(const ImageReference& image, const RegistryOptions& options);

// The "sha256:…" digest of an image's manifest or index, in one try. Thread-safe.
//   kNotFound: the registry has no such image.
//   kPermissionDenied: it wants credentials, which is also how some say that there is none.
//   kUnavailable: it is unreachable, failing or rate-limiting. Only this is worth retrying.
//   kFailedPrecondition: it does not answer as a registry does.
absl::StatusOr<std::string> LookUpDigest(const ImageReference& image,
                                         const RegistryOptions& options);

}  // namespace buildml::server

#endif  // SERVER_REGISTRY_REGISTRY_H_
