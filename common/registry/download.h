// A repository as the source of a transfer.

#ifndef COMMON_REGISTRY_DOWNLOAD_H_
#define COMMON_REGISTRY_DOWNLOAD_H_

#include <functional>

#include "common/registry/repository.h"
#include "common/registry/transfer.h"

namespace buildml::registry {

// A Source that reads from `from`. Each blob is downloaded on its own thread, at most a few MiB
// ahead of the reader; nothing else may use `from` until the stream is destroyed. Only the reader's
// thread calls `cancelled`.
Source RepositorySource(Repository& from, const Repository& to,
                        const std::function<bool()>& cancelled);

}  // namespace buildml::registry

#endif  // COMMON_REGISTRY_DOWNLOAD_H_
