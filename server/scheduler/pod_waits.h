// Attempts whose Pods wait, or never started.

#ifndef SERVER_SCHEDULER_POD_WAITS_H_
#define SERVER_SCHEDULER_POD_WAITS_H_

#include <string>

#include "server/scheduler/types.h"

namespace buildml::server {

// Whether the server took the attempt back before its Pod had a node, and Kubernetes did not end
// it.
inline bool WasTakenBack(const v1::Attempt& attempt) {
  const v1::PodStatus& pod = attempt.pod();
  return attempt.outcome().failure() == v1::FAILURE_KIND_HANDED_BACK && attempt.grant().has_pod() &&
         pod.node().empty() && !pod.never_started() && pod.disruption().empty();
}

// What the Pod of an attempt under way waits for, with Kubernetes' own reason. Empty if nothing.
std::string DescribePodWait(const v1::Attempt& attempt);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_POD_WAITS_H_
