// Which jobs can run as a Pod. Planning, the scheduler and a cluster's controller go by the same
// rule.

#ifndef COMMON_API_POD_SUPPORT_H_
#define COMMON_API_POD_SUPPORT_H_

#include <string>

#include "buildml/v1/work.pb.h"

namespace buildml {

// Why no cluster can run the job, naming the pipeline's key. Empty if one can. It reads only the
// spec's outline, and leaves out what differs between clusters: volumes, capabilities and bake.
std::string WhyNotInPod(const v1::JobSpec& spec);

}  // namespace buildml

#endif  // COMMON_API_POD_SUPPORT_H_
