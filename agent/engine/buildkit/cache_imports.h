// Choosing the registry caches that a build starts from.

#ifndef AGENT_ENGINE_BUILDKIT_CACHE_IMPORTS_H_
#define AGENT_ENGINE_BUILDKIT_CACHE_IMPORTS_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "agent/engine/buildkit/bake_file.h"
#include "agent/state/job_log.h"
#include "buildml/v1/work.pb.h"
#include "common/base/image_reference.h"

namespace buildml::agent {

struct FoundCaches {
  // The caches that exist, by target. Each reference is pinned to the digest that was found.
  CacheSources sources;
  // The report of the cache's use, with only `first_imports` set.
  v1::BuildCacheUse use;
};

// Looks up an image's digest. Fails as registry::Client::Digest does.
using DigestFinder = std::function<absl::StatusOr<std::string>(const ImageReference&)>;

// The imports that exist, in order and each digest once. Any error but "not found" is noted as a
// warning, and a registry that does not answer is not asked again.
FoundCaches FindCaches(const v1::BakeSpec& bake, const DigestFinder& find, const Note& note);

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_BUILDKIT_CACHE_IMPORTS_H_
