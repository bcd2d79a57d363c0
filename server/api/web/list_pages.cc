#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/clusters.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "server/api/web/pages.h"
#include "server/scheduler/pools.h"

namespace buildml::server::web {
namespace {

std::string Progress(const v1::JobCounts& counts) {
  std::string text = absl::StrCat(counts.succeeded(), " of ", counts.total() - counts.skipped());
  if (counts.failed() > 0) absl::StrAppend(&text, ", ", counts.failed(), " failed");
  if (counts.awaiting_approval() > 0) {
    absl::StrAppend(&text, ", ", counts.awaiting_approval(), " awaiting approval");
  }
  return text;
}

// "3 of 16 × H100", for each of a cluster's node groups that has devices.
std::string DevicesInUseOnNodes(const v1::Agent& cluster) {
  std::vector<std::string> groups;
  for (const NodeGroupLoad& load : LoadsOfNodeGroups(cluster)) {
    if (load.group.devices().empty()) continue;
    const v1::Device& device = load.group.devices(0);
    groups.push_back(absl::StrCat(CountDevices(load.used), " of ", CountDevices(load.all), " × ",
                                  device.model().empty() ? device.kind() : device.model()));
  }
  return absl::StrJoin(groups, ", ");
}

std::string DevicesInUse(const v1::Agent& agent) {
  if (agent.host().has_cluster()) return DevicesInUseOnNodes(agent);
  std::map<std::string, int> models;
  for (const v1::Device& device : agent.host().devices()) {
    const std::string& driver = device.driver_version();
    ++models[absl::StrCat(device.model().empty() ? device.kind() : device.model(),
                          driver.empty() ? "" : absl::StrCat(" (driver ", driver, ")"))];
  }
  if (models.empty()) return "";
  const auto format = [](std::string* out, const auto& model) {
    absl::StrAppend(out, model.second, " × ", model.first);
  };
  return absl::StrCat(agent.allocated().device_ids_size(), " of ",
                      absl::StrJoin(models, ", ", format));
}

Html AgentRow(const View& view, const v1::Agent& agent) {
  const v1::Host& host = agent.host();
  const v1::Grant& used = agent.allocated();
  Html groups;
  for (const NodeGroupLoad& load : LoadsOfNodeGroups(agent)) {
    groups +=
        Tag("div", "reason dim", absl::StrCat(load.group.name(), ": ", NodeGroupPhrase(load)));
  }
  return TableRow(
      {agent.name(), Badge(EnumWord(agent.state())), Age(agent.since_time(), view.now),
       PoolOf(host), host.arch(),
       absl::StrCat(FormatMillicpus(used.millicpus()), " of ", FormatMillicpus(host.millicpus())),
       absl::StrCat(FormatBytes(Bytes(used.memory_bytes())), " of ",
                    FormatBytes(Bytes(host.memory_bytes()))),
       DevicesInUse(agent),
       Tag("div", "reason", ListSome({agent.jobs().begin(), agent.jobs().end()}, 5)) +
           Tag("div", "reason dim", agent.reason()) + groups});
}

}  // namespace

Page RunsPage(const View& view, const std::vector<v1::Run>& runs, const std::string& repository,
              bool has_more) {
  Html rows;
  for (const v1::Run& run : runs) {
    rows += TableRow({Link(view.RunAddress(run.id()), absl::StrCat(run.name(), " #", run.number())),
                      Badge(EnumWord(run.state())),
                      Link(view.RunsAddress(run.repository()), run.repository()), SourceOf(run),
                      Tag("code", run.commit().substr(0, 10)), Progress(run.counts()),
                      Age(run.create_time(), view.now), TimeTaken(run, view.now)});
  }
  const std::string title = repository.empty() ? "Runs" : "Runs of " + repository;
  Html content = Tag("h1", title);
  content += Table(
      {"Run", "State", "Repository", "Source", "Commit", "Jobs done", "Started", "Time"}, rows);
  if (runs.empty()) content += Tag("p", "dim", "There are no runs to show.");
  if (has_more) {
    const std::string older =
        absl::StrCat(view.RunsAddress(repository), "&before=", runs.back().id());
    content += Tag("p", Link(older, "Older runs"));
  }
  return {.title = title, .content = content, .live = true};
}

Page AgentsPage(const View& view, const std::vector<v1::Agent>& agents) {
  Html rows;
  for (const v1::Agent& agent : agents) rows += AgentRow(view, agent);
  Html content = Tag("h1", "Agents");
  content += Table(
      {"Agent", "State", "Since", "Pool", "Arch", "CPUs", "Memory", "Accelerators", "Doing"}, rows);
  if (agents.empty()) content += Tag("p", "dim", "No agent has joined.");
  return {.title = "Agents", .content = content, .live = true};
}

}  // namespace buildml::server::web
