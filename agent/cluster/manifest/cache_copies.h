// Which copy of each named cache a Pod gets, so that no two Pods write the same one.

#ifndef AGENT_CLUSTER_MANIFEST_CACHE_COPIES_H_
#define AGENT_CLUSTER_MANIFEST_CACHE_COPIES_H_

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>

#include "agent/cluster/manifest/pod_settings.h"
#include "buildml/v1/work.pb.h"

namespace buildml::agent {

inline constexpr char kCacheCopiesAnnotation[] = "buildml.dev/caches";

// By the cache's name in JobSpec.caches: its copy's folder in the cache volume, as "DIGEST/NUMBER".
using CacheCopies = std::map<std::string, std::string>;

// For each of the job's caches, the first copy that is not among the folders `in_use`. Empty if the
// settings have no cache volume.
CacheCopies ChooseCacheCopies(const PodSettings& settings, const v1::JobSpec& spec,
                              const std::set<std::string>& in_use);

// The copies of a Pod that MakePod made.
CacheCopies ReadCacheCopies(const nlohmann::json& pod);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_CACHE_COPIES_H_
