// The name under which a Pod's stream is known to the scheduler, and gets its orders. It is that of
// the cluster's controller, "/" and the attempt's id, and so is no agent's.

#ifndef SERVER_SCHEDULER_POD_NAMES_H_
#define SERVER_SCHEDULER_POD_NAMES_H_

#include <string>

namespace buildml::server {

inline std::string PodStreamName(const std::string& cluster, const std::string& attempt_id) {
  return cluster + "/" + attempt_id;
}

inline bool IsPodStream(const std::string& name) { return name.find('/') != std::string::npos; }

inline std::string ClusterOfPodStream(const std::string& name) {
  return name.substr(0, name.find('/'));
}

inline std::string AttemptOfPodStream(const std::string& name) {
  return name.substr(name.find('/') + 1);
}

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_POD_NAMES_H_
