#include "server/api/health/gauges.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <set>

#include "absl/algorithm/container.h"
#include "common/api/clusters.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "server/scheduler/pools.h"

namespace buildml::server {
namespace {

// The most hosts that get series of their own. Totals count every host.
constexpr size_t kMostHosts = 1000;
constexpr int kMostDevicesOfHost = 64;
constexpr size_t kMostKinds = 64;

void AddQueue(const std::vector<v1::Demand>& demands, absl::Time now, Gauges& gauges) {
  LabelBudget kinds(kMostKinds);
  std::map<Labels, absl::Time> oldest;
  for (const v1::Demand& demand : demands) {
    const Labels kind = kinds.Admit(HostKind(demand.requirements()));
    const double jobs = demand.jobs();
    gauges.Add("buildml_queued_jobs", "Builds that wait for a host, by its kind.", kind, jobs);
    gauges.Add("buildml_unplaceable_jobs", "Those of them that no host in service could take.",
               kind, demand.fitting_hosts() == 0 ? jobs : 0);
    const v1::Requirements& each = demand.requirements();
    gauges.Add("buildml_demand_cpus", "CPUs that waiting builds ask for.", kind,
               jobs * static_cast<double>(each.millicpus()) / 1000);
    gauges.Add("buildml_demand_memory_bytes", "Memory that waiting builds ask for.", kind,
               jobs * static_cast<double>(each.memory_bytes()));
    gauges.Add("buildml_demand_accelerators", "Devices that waiting builds ask for.", kind,
               jobs * each.accelerator().count());
    absl::Time& since = oldest.try_emplace(kind, now).first->second;
    since = std::min(since, FromProto(demand.oldest_queue_time()));
  }
  for (const auto& [kind, since] : oldest) {
    gauges.Add("buildml_queue_age_seconds", "How long the oldest waiting build has waited.", kind,
               absl::ToDoubleSeconds(now - since));
  }
}

bool IsOnline(const v1::Agent& agent) { return agent.state() != v1::AGENT_STATE_OFFLINE; }

bool IsWell(const v1::Agent& agent) {
  return agent.state() == v1::AGENT_STATE_READY && agent.reason().empty();
}

void AddCapacity(const v1::Agent& agent, LabelBudget& kinds, Gauges& gauges) {
  const v1::Host& host = agent.host();
  const std::string pool = PoolOf(host);
  const Labels kind = kinds.Admit({{"arch", host.arch()}, {"pool", pool}});
  const auto add_cpus = [&](const char* state, int64_t millicpus) {
    gauges.Add("buildml_cpus", "CPUs of connected hosts.", WithLabel(kind, "state", state),
               static_cast<double>(millicpus) / 1000);
  };
  add_cpus("allocated", agent.allocated().millicpus());
  add_cpus("free", std::max<int64_t>(0, host.millicpus() - agent.allocated().millicpus()));
  for (const v1::Device& device : host.devices()) {
    std::string state = device.problem().empty() ? "free" : "unhealthy";
    if (absl::c_linear_search(agent.allocated().device_ids(), device.id())) state = "allocated";
    const Labels model =
        kinds.Admit({{"accelerator", device.kind()}, {"gpu_arch", device.arch()}, {"pool", pool}});
    for (const char* each : {"allocated", "free", "unhealthy"}) {
      gauges.Add("buildml_accelerators", "Devices of connected hosts.",
                 WithLabel(model, "state", each), state == each ? 1 : 0);
    }
  }
}

// A cluster's part of the totals. What other workloads use of its nodes counts as allocated.
void AddClusterCapacity(const v1::Agent& agent, LabelBudget& kinds, LabelBudget& groups,
                        Gauges& gauges) {
  const std::string pool = PoolOf(agent.host());
  for (const NodeGroupLoad& load : LoadsOfNodeGroups(agent)) {
    const Labels kind = kinds.Admit({{"arch", load.group.arch()}, {"pool", pool}});
    const auto add_cpus = [&](const char* state, int64_t millicpus) {
      gauges.Add("buildml_cpus", "CPUs of connected hosts.", WithLabel(kind, "state", state),
                 static_cast<double>(millicpus) / 1000);
    };
    add_cpus("allocated", load.used.millicpus());
    add_cpus("free", load.all.millicpus() - load.used.millicpus());
    std::set<std::string> seen;
    for (const v1::Device& device : load.group.devices()) {
      if (!seen.insert(device.resource()).second) continue;
      const Labels model = kinds.Admit(
          {{"accelerator", device.kind()}, {"gpu_arch", device.arch()}, {"pool", pool}});
      const int used = load.used.devices().at(device.resource());
      for (const auto& [state, count] : {std::pair("allocated", used),
                                         {"free", load.all.devices().at(device.resource()) - used},
                                         {"unhealthy", 0}}) {
        gauges.Add("buildml_accelerators", "Devices of connected hosts.",
                   WithLabel(model, "state", state), count);
      }
    }
    const Labels group = groups.Admit({{"agent", agent.name()}, {"group", load.group.name()}});
    const v1::NodeGroupUse& use = load.use;
    constexpr char kNodes[] = "A cluster's nodes, by whether they take new Pods.";
    gauges.Add("buildml_cluster_nodes", kNodes, WithLabel(group, "state", "ready"),
               use.ready_nodes());
    gauges.Add("buildml_cluster_nodes", kNodes, WithLabel(group, "state", "unready"),
               use.nodes() - use.ready_nodes());
    constexpr char kPods[] = "Attempts in a cluster, by whether their Pods wait for room.";
    gauges.Add("buildml_cluster_pods", kPods, WithLabel(group, "state", "pending"),
               use.pending_pods());
    gauges.Add("buildml_cluster_pods", kPods, WithLabel(group, "state", "placed"),
               use.pods() - use.pending_pods());
  }
}

void AddLoad(const Labels& host, const v1::HostLoad& load, Gauges& gauges) {
  const auto add = [&](const char* name, const char* help, auto value) {
    gauges.Add(name, help, host, static_cast<double>(value));
  };
  add("buildml_host_cpu_busy_ratio", "How busy a host's CPUs are.", load.cpu_busy_ratio());
  add("buildml_host_memory_bytes", "A host's memory.", load.total_memory_bytes());
  add("buildml_host_memory_available_bytes", "What is left of it.", load.available_memory_bytes());
  add("buildml_host_disk_bytes", "The disk that holds an agent's state.", load.total_disk_bytes());
  add("buildml_host_disk_free_bytes", "What is left of it.", load.free_disk_bytes());
  if (load.total_engine_disk_bytes() == 0) return;
  add("buildml_host_engine_disk_bytes", "The disk that holds a host's images.",
      load.total_engine_disk_bytes());
  add("buildml_host_engine_disk_free_bytes", "What is left of it.", load.free_engine_disk_bytes());
}

void AddDevices(const v1::Agent& agent, const v1::HostLoad& load, Gauges& gauges) {
  LabelBudget devices(kMostDevicesOfHost);
  const auto labels_of = [&](const std::string& id) {
    return WithLabel(devices.Admit({{"device", id}}), "agent", agent.name());
  };
  for (const v1::Device& device : agent.host().devices()) {
    gauges.Add("buildml_accelerator_healthy", "Whether a device is in service.",
               labels_of(device.id()), device.problem().empty() ? 1 : 0);
    gauges.Add("buildml_accelerator_container_problem",
               "Whether container jobs are kept off a device that is in service.",
               labels_of(device.id()), device.container_problem().empty() ? 0 : 1);
  }
  for (const v1::DeviceLoad& device : load.devices()) {
    if (device.has_busy_ratio()) {
      gauges.Add("buildml_accelerator_busy_ratio", "How busy a device is.", labels_of(device.id()),
                 device.busy_ratio());
    }
    if (device.has_used_memory_bytes()) {
      gauges.Add("buildml_accelerator_memory_used_bytes", "A device's memory in use.",
                 labels_of(device.id()), static_cast<double>(device.used_memory_bytes()));
    }
  }
}

void AddHosts(const std::vector<v1::Agent>& agents,
              const std::map<std::string, v1::HostLoad>& loads, Gauges& gauges) {
  std::vector<const v1::Agent*> listed;
  listed.reserve(agents.size());
  for (const v1::Agent& agent : agents) listed.push_back(&agent);
  std::stable_partition(listed.begin(), listed.end(), [](auto* agent) { return !IsWell(*agent); });
  listed.resize(std::min(listed.size(), kMostHosts));
  for (const v1::Agent* const agent : listed) {
    const Labels host = {{"agent", agent->name()}};
    gauges.Add("buildml_agent_state", "1 under each agent's present state.",
               WithLabel(host, "state", EnumWord(agent->state())), 1);
    if (!IsOnline(*agent)) continue;
    const auto load = loads.find(agent->name());
    if (load != loads.end()) AddLoad(host, load->second, gauges);
    AddDevices(*agent, load == loads.end() ? v1::HostLoad() : load->second, gauges);
  }
}

}  // namespace

void Gauges::Add(const std::string& name, const char* help, const Labels& labels, double value) {
  Family& family = families_[name];
  if (family.help.empty()) family.help = help;
  family.values[labels] += value;
}

std::string Gauges::Render() const {
  std::vector<prometheus::MetricFamily> out;
  for (const auto& [name, family] : families_) {
    out.push_back({.name = name, .help = family.help, .type = prometheus::MetricType::Gauge});
    for (const auto& [labels, value] : family.values) {
      prometheus::ClientMetric& metric = out.back().metric.emplace_back();
      for (const auto& [label, text] : labels) metric.label.push_back({label, text});
      metric.gauge.value = value;
    }
  }
  return prometheus::TextSerializer().Serialize(out);
}

void AddFleetGauges(const FleetSample& sample, const std::map<std::string, v1::HostLoad>& loads,
                    absl::Time now, Gauges& gauges) {
  for (const v1::JobState state : {v1::JOB_STATE_WAITING, v1::JOB_STATE_PREPARING,
                                   v1::JOB_STATE_QUEUED, v1::JOB_STATE_RUNNING}) {
    gauges.Add("buildml_live_jobs", "Jobs that have not ended, by state.",
               {{"state", EnumWord(state)}},
               sample.jobs.contains(state) ? sample.jobs.at(state) : 0);
  }
  const std::vector<absl::Time>& asked = sample.approval_requests;
  gauges.Add("buildml_jobs_awaiting_approval", "Jobs that wait for a person.", {},
             static_cast<double>(asked.size()));
  gauges.Add("buildml_approval_age_seconds", "How long the oldest of them has waited.", {},
             asked.empty() ? 0 : absl::ToDoubleSeconds(now - std::ranges::min(asked)));
  for (const v1::AgentState state : {v1::AGENT_STATE_READY, v1::AGENT_STATE_OFFLINE,
                                     v1::AGENT_STATE_DRAINING, v1::AGENT_STATE_UNHEALTHY}) {
    const auto is_in_state = [state](const v1::Agent& agent) { return agent.state() == state; };
    gauges.Add("buildml_agents", "Known agents, by state.", {{"state", EnumWord(state)}},
               static_cast<double>(absl::c_count_if(sample.agents, is_in_state)));
  }
  LabelBudget kinds(kMostKinds);
  LabelBudget groups(kMostHosts);
  for (const v1::Agent& agent : sample.agents) {
    if (!IsOnline(agent)) continue;
    if (agent.host().has_cluster()) {
      AddClusterCapacity(agent, kinds, groups, gauges);
    } else {
      AddCapacity(agent, kinds, gauges);
    }
  }
  AddQueue(sample.demands, now, gauges);
  AddHosts(sample.agents, loads, gauges);
}

}  // namespace buildml::server
