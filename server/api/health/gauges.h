// The gauges of one scrape. They are made anew each time, so what is gone leaves no series behind.

#ifndef SERVER_API_HEALTH_GAUGES_H_
#define SERVER_API_HEALTH_GAUGES_H_

#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "buildml/v1/fleet.pb.h"
#include "buildml/v1/runs.pb.h"
#include "server/api/metrics/labels.h"

namespace buildml::server {

class Gauges {
 public:
  // Values that are added under the same name and labels are summed.
  void Add(const std::string& name, const char* help, const Labels& labels, double value);
  // In Prometheus's text format.
  std::string Render() const;

 private:
  struct Family {
    std::string help;
    std::map<Labels, double> values;
  };
  std::map<std::string, Family> families_;
};

// The scheduler's jobs, agents and queue at one moment.
struct FleetSample {
  std::map<v1::JobState, int> jobs;
  std::vector<v1::Agent> agents;
  std::vector<v1::Demand> demands;
  // When each job that waits for approval asked for it.
  std::vector<absl::Time> approval_requests;
};

// `loads` is by agent.
void AddFleetGauges(const FleetSample& sample, const std::map<std::string, v1::HostLoad>& loads,
                    absl::Time now, Gauges& gauges);

}  // namespace buildml::server

#endif  // SERVER_API_HEALTH_GAUGES_H_
