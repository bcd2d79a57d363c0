#include "client/report/operations.h"

#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/report/phrases.h"
#include "common/api/clusters.h"
#include "common/api/terms.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace buildml::client {
namespace {

Style AgentStyle(v1::AgentState state) {
  if (state == v1::AGENT_STATE_READY) return Style::kGreen;
  return state == v1::AGENT_STATE_DRAINING ? Style::kYellow : Style::kRed;
}

// "1/8 cuda sm_90 (driver 580.95.05)": how many are in use, of how many, of which sort.
std::string DevicesPhrase(const google::protobuf::RepeatedPtrField<v1::Device>& devices,
                          int64_t used, int64_t all) {
  if (devices.empty()) return "-";
  std::map<std::string, int> sorts;
  for (const v1::Device& device : devices) {
    const std::string& driver = device.driver_version();
    ++sorts[absl::StrCat(device.kind(), device.arch().empty() ? "" : " ", device.arch(),
                         driver.empty() ? "" : absl::StrCat(" (driver ", driver, ")"))];
  }
  const auto name = [](std::string* out, const auto& sort) { *out += sort.first; };
  return absl::StrCat(used, "/", all, " ", absl::StrJoin(sorts, ", ", name));
}

std::string RunnersPhrase(const v1::Host& host) {
  std::vector<std::string> runners;
  if (!host.engine().empty()) runners.push_back(host.engine());
  if (host.can_bake()) runners.emplace_back("bake");
  if (host.allows_host_jobs()) runners.emplace_back("host");
  return runners.empty() ? "-" : absl::StrJoin(runners, ",");
}

std::string AgentDetail(const v1::Agent& agent) {
  std::vector<std::string> parts;
  if (!agent.reason().empty()) parts.push_back(agent.reason());
  if (!agent.jobs().empty()) {
    parts.push_back("running " + ListSome({agent.jobs().begin(), agent.jobs().end()}, 2));
  }
  const auto& labels = agent.host().labels();
  if (!labels.empty()) {
    parts.push_back(absl::StrJoin(SortedByKey(labels), " ", absl::PairFormatter("=")));
  }
  return absl::StrJoin(parts, "; ");
}

std::string MemoryPhrase(int64_t used, int64_t all) {
  return (used == 0 ? "0" : FormatBytes(Bytes(used))) + "/" + FormatBytes(Bytes(all));
}

void AddNodeGroupRows(const v1::Agent& cluster, Table& table) {
  for (const NodeGroupLoad& load : LoadsOfNodeGroups(cluster)) {
    table.Add(
        {{"  " + load.group.name(), Style::kDim},
         {""},
         {load.group.arch()},
         {FormatMillicpus(load.used.millicpus()) + "/" + FormatMillicpus(load.all.millicpus())},
         {MemoryPhrase(load.used.memory_bytes(), load.all.memory_bytes())},
         {DevicesPhrase(load.group.devices(), CountDevices(load.used), CountDevices(load.all))},
         {""},
         {NodeGroupPhrase(load)}});
  }
}

}  // namespace

std::string AgentsText(const std::vector<v1::Agent>& agents, const Canvas& canvas) {
  Table table({"AGENT", "STATE", "ARCH", "CPUS", "MEMORY", "DEVICES", "RUNS", "DETAIL"});
  for (const v1::Agent& agent : agents) {
    const v1::Host& host = agent.host();
    const v1::Grant& used = agent.allocated();
    table.Add({{agent.name()},
               {EnumWord(agent.state()), AgentStyle(agent.state())},
               {host.arch()},
               {FormatMillicpus(used.millicpus()) + "/" + FormatMillicpus(host.millicpus())},
               {MemoryPhrase(used.memory_bytes(), host.memory_bytes())},
               {DevicesPhrase(host.devices(), used.device_ids_size(), host.devices_size())},
               {RunnersPhrase(host)},
               {AgentDetail(agent)}});
    AddNodeGroupRows(agent, table);
  }
  return table.Text(canvas);
}

std::string DemandText(const std::vector<v1::Demand>& demands, absl::Time now,
                       const Canvas& canvas) {
  Table table({"JOBS", "HOSTS", "RUNNER", "ARCH", "CPUS", "MEMORY", "DEVICES", "WHERE", "OLDEST",
               "DRIVER"});
  for (const v1::Demand& demand : demands) {
    const v1::Requirements& each = demand.requirements();
    const v1::AcceleratorRequest& devices = each.accelerator();
    std::set<std::string> where(each.pools().begin(), each.pools().end());
    for (const auto& label : each.labels()) where.insert(label.first + "=" + label.second);
    table.Add({{absl::StrCat(demand.jobs())},
               {absl::StrCat(demand.fitting_hosts())},
               {demand.runner()},
               {each.arch()},
               {FormatMillicpus(each.millicpus())},
               {each.memory_bytes() == 0 ? "" : FormatBytes(Bytes(each.memory_bytes()))},
               {devices.count() == 0 ? ""
                                     : absl::StrCat(devices.count(), " ", devices.kind(), " ",
                                                    absl::StrJoin(devices.archs(), ","))},
               {absl::StrJoin(where, " ")},
               {Relative(demand.oldest_queue_time(), now)},
               {demand.min_driver().empty() ? ""
                                            : absl::StrCat(demand.min_driver(), " or later (",
                                                           demand.min_driver_source(), ")")}});
  }
  return table.Text(canvas);
}

std::string ReposText(const std::vector<v1::Repo>& repos, const Canvas& canvas) {
  Table table({"REPOSITORY", "URL", "DEFAULT", "PROTECTED"});
  for (const v1::Repo& repo : repos) {
    table.Add({{repo.name()},
               {repo.url()},
               {repo.default_branch()},
               {absl::StrJoin(repo.protected_refs(), " ")}});
  }
  return table.Text(canvas);
}

std::string SecretsText(const std::vector<v1::Secret>& secrets, absl::Time now,
                        const Canvas& canvas) {
  Table table({"SECRET", "REPOSITORY", "RUNS", "SET"});
  for (const v1::Secret& secret : secrets) {
    table.Add({{secret.name()},
               {secret.repository().empty() ? "*" : secret.repository()},
               {secret.unprotected() ? "all" : "protected"},
               {Relative(secret.update_time(), now)}});
  }
  return table.Text(canvas);
}

std::string ResultsText(const std::vector<v1::Result>& results, absl::Time now,
                        const Canvas& canvas) {
  Table table({"KEY", "JOB", "REPOSITORY", "SCOPE", "SIZE", "HITS", "USED"});
  for (const v1::Result& result : results) {
    table.Add({{result.key().substr(0, 12)},
               {result.job()},
               {result.repository()},
               {result.scope()},
               {FormatBytes(Bytes(result.size_bytes()))},
               {absl::StrCat(result.hits())},
               {Relative(result.last_use_time(), now)}});
  }
  return table.Text(canvas);
}

std::string ResultText(const v1::Result& result, absl::Time now, const Canvas& canvas) {
  Table facts;
  const auto fact = [&facts](const std::string& name, const std::string& value) {
    facts.Add({{name, Style::kDim}, {value}});
  };
  fact("key", result.key());
  fact("repository", result.repository());
  fact("scope", result.scope());
  fact("made", absl::StrCat(Relative(result.create_time(), now), " for ", result.job(), " of run ",
                            result.run_id()));
  fact("used",
       absl::StrCat(Relative(result.last_use_time(), now), "; ", Count(result.hits(), "hit")));
  fact("size", FormatBytes(Bytes(result.size_bytes())));
  for (const auto& [name, value] : SortedByKey(result.outcome().values())) {
    fact("value", absl::StrCat(name, "=", value));
  }
  for (const auto& [name, image] : SortedByKey(result.outcome().images())) {
    fact("image", ImagePhrase(name, image));
  }

  Table parts({"PART OF THE KEY", "VALUE"});
  for (const v1::KeyPart& part : result.parts()) parts.Add({{part.name()}, {part.value()}});
  std::string text = absl::StrCat(facts.Text(canvas), "\n", parts.Text(canvas));
  if (result.outcome().outputs().empty()) return text;

  Table files({"OUTPUT", "SIZE", "SHA-256"});
  for (const v1::File& file : result.outcome().outputs()) {
    files.Add({{file.path()}, {FormatBytes(Bytes(file.size()))}, {file.sha256()}});
  }
  return absl::StrCat(text, "\n", files.Text(canvas));
}

}  // namespace buildml::client
