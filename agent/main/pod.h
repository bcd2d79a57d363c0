// "buildagent-ml pod": the agent of the one attempt that its Pod was made for.

#ifndef AGENT_MAIN_POD_H_
#define AGENT_MAIN_POD_H_

#include <string>
#include <vector>

namespace buildml::agent {

// The command line as typed. common/api/pod_contract.h describes it.
struct PodFlags {
  std::string server;
  std::string stop_grace = "10s";
  std::string finally_timeout = "5m";
  std::string log_format = "text";
  std::vector<int> cache_copies;
  std::string cache_retention = "30d";
  // The folder in which the Pod's volumes are mounted.
  std::string volumes = "/buildml";
};

// Runs the attempt, and ends the process with one of pod_contract's exit statuses. Call it before
// any thread starts.
[[noreturn]] void ServePod(const PodFlags& flags);

}  // namespace buildml::agent

#endif  // AGENT_MAIN_POD_H_
