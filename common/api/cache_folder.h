// The name under which a named cache is kept, on a host or in a cluster's volume.

#ifndef COMMON_API_CACHE_FOLDER_H_
#define COMMON_API_CACHE_FOLDER_H_

#include <string>

#include "buildml/v1/host.pb.h"
#include "common/base/digest.h"

namespace buildml {

inline constexpr size_t kCacheFolderNameSize = 32;

// Hex digits that differ for each repository, scope and name.
inline std::string CacheFolderName(const v1::HostCache& cache) {
  Sha256 hash;
  hash.UpdateField(cache.repository());
  hash.UpdateField(cache.scope());
  hash.UpdateField(cache.name());
  return hash.Finish().substr(0, kCacheFolderNameSize);
}

}  // namespace buildml

#endif  // COMMON_API_CACHE_FOLDER_H_
