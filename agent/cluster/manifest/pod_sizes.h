// The requests and limits of a Pod's containers, kept within what its namespace allows.

#ifndef AGENT_CLUSTER_MANIFEST_POD_SIZES_H_
#define AGENT_CLUSTER_MANIFEST_POD_SIZES_H_

#include <set>
#include <string>

#include "agent/cluster/manifest/amounts.h"
#include "agent/cluster/manifest/facts.h"
#include "agent/cluster/manifest/pod_template.h"
#include "buildml/v1/work.pb.h"

namespace buildml::agent {

// What the namespace's LimitRanges and quotas ask of each Pod.
struct NamespaceRules {
  // Whether a container without a limit on `resource` would be refused, or be given one.
  bool NeedsLimit(const std::string& resource) const;

  LimitRangeFacts ranges;
  // The resources whose limits a quota counts.
  std::set<std::string> counted_limits;
};

struct ContainerSize {
  Amounts requests;
  Amounts limits;
};

// The size of `agent`. Kubernetes holds a Pod's files to the sum of its containers' limits, so
// `agent` has one on disk only where `job` has.
ContainerSize SizeOfAgent(const PodTemplate& pod_template, const NamespaceRules& rules,
                          bool job_limits_disk);

// The size of `job`, with its devices.
ContainerSize SizeOfJob(const PodTemplate& pod_template, const NamespaceRules& rules,
                        const v1::Grant& grant);

// A Pod of the template that has all its containers but `job`.
OtherPodFacts PodWithoutJob(const PodTemplate& pod_template, const NamespaceRules& rules);

// The most that `job` may ask for. A resource that is absent has no bound.
Amounts LargestJob(const PodTemplate& pod_template, const NamespaceRules& rules);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_POD_SIZES_H_
