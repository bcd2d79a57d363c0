// A repository as the source of a transfer.

#ifndef COMMON_REGISTRY_DOWNLOAD_H_
#define COMMON_REGISTRY_DOWNLOAD_H_

#include <functional>

#include "common/registry/repository.h"
#include "common/registry/transfer.h"

namespace buildml::registry {

// Each blob comes on a thread of its own, which runs at most a few MiB ahead of the reader and has
// `from` to itself until the stream is destroyed. Only the reader's thread asks `cancelled`.
Source RepositorySource(Repository& from, const Repository& to,
                        const std::function<bool()>& cancelled);

}  // namespace buildml::registry

#endif  // COMMON_REGISTRY_DOWNLOAD_H_
