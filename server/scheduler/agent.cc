#include "server/scheduler/agent.h"

#include <algorithm>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "server/scheduler/cluster.h"

namespace buildml::server {
namespace {

// Why the whole host is out of service.
std::string WhyHostOutOfService(const Agent& agent, const std::string& suspension) {
  const records::AgentRecord& record = agent.record;
  if (agent.node) {
    if (!agent.owner().InService()) return WhyHostOutOfService(agent.owner(), suspension);
    return absl::StrCat("no node takes Pods (", agent.node->listed.name(), ": ",
                        record.suspension().empty() ? agent.node->listed.problem() : suspension,
                        ")");
  }
  if (!agent.online) return "it is offline";
  if (agent.ephemeral_used) return "it is ephemeral and has had its one job";
  if (!record.host().going_away().empty()) {
    return "its machine is going away: " + record.host().going_away();
  }
  if (record.draining()) {
    return absl::StrCat("it is draining", record.drain_reason().empty() ? "" : ": ",
                        record.drain_reason());
  }
  if (!record.suspension().empty()) return suspension;
  return record.host().problem();
}

std::string ContainerProblem(const std::vector<std::string>& device_ids,
                             const std::string& problem) {
  return absl::StrCat("containers cannot use ", ListSome(device_ids, 2), ": ", problem);
}

// Names each problem once, since a fault of the toolkit is that of every GPU.
void AddContainerProblems(const v1::Host& host, std::vector<std::string>& reasons) {
  std::map<std::string, std::vector<std::string>> devices;
  for (const v1::Device& device : host.devices()) {
    if (device.problem().empty() && !device.container_problem().empty()) {
      devices[device.container_problem()].push_back(device.id());
    }
  }
  for (const auto& [problem, ids] : devices) reasons.push_back(ContainerProblem(ids, problem));
}

std::string DeviceProblem(const v1::Device& device) {
  if (device.problem().empty()) return ContainerProblem({device.id()}, device.container_problem());
  return absl::StrCat("device ", device.id(), " is out of service: ", device.problem());
}

}  // namespace

std::string CacheName(const std::string& repository, const std::string& scope,
                      const std::string& name) {
  return absl::StrCat(repository, "\n", scope, "\n", name);
}

void IndexedInventory::SetImages(const google::protobuf::RepeatedPtrField<v1::HostImage>& list) {
  images.clear();
  for (const v1::HostImage& image : list) {
    images.insert(image.id());
    for (const std::string& reference : image.references()) {
      if (const size_t at = reference.find('@'); at != std::string::npos) {
        images.insert(reference.substr(at + 1));
      }
    }
  }
}

void IndexedInventory::SetRest(const v1::Inventory& inventory) {
  caches.clear();
  for (const v1::HostCache& cache : inventory.caches()) {
    ++caches[CacheName(cache.repository(), cache.scope(), cache.name())];
  }
  absl::erase_if(cache_last_used, [this](const auto& ctx) { return !caches.contains(ctx.first); });
  mirrors = {inventory.mirrors().begin(), inventory.mirrors().end()};
  blobs = {inventory.blobs().begin(), inventory.blobs().end()};
}

bool Agent::Ran(const v1::Attempt& attempt) const {
  return attempt.agent() == owner().name() &&
         (!node || (!node->is_future && attempt.pod().node() == node->listed.name()));
}

bool Agent::InService() const {
  if (node) {
    return owner().InService() && node->listed.problem().empty() && record.suspension().empty();
  }
  return online && !ephemeral_used && !IsLeaving() && record.suspension().empty() &&
         host().problem().empty();
}

bool Agent::HasWorkingDevices() const {
  return absl::c_any_of(host().devices(), [](const v1::Device& d) { return d.problem().empty(); });
}

std::string Agent::WhyUnavailable(const HostRequirements& need) const {
  std::string why_out_of_service = WhyOutOfService(need);
  if (!why_out_of_service.empty() || need.local_image.empty() ||
      inventory.images.contains(need.local_image)) {
    return why_out_of_service;
  }
  return absl::StrCat("it does not have the image, whose id is ", need.local_image.substr(0, 19));
}

std::string Agent::WhyOutOfService(const HostRequirements& need) const {
  // Gives a fixed text for a suspension, because the recorded one quotes a job's failure, and that
  // job may be another repository's.
  if (!InService()) return WhyHostOutOfService(*this, "it is suspended after repeated host faults");
  if (need.wants_engine() && !host().engine_problem().empty()) return host().engine_problem();
  if (!need.wants_devices()) return "";
  int working = 0;
  const v1::Device* broken = nullptr;
  for (const v1::Device& device : host().devices()) {
    if (!DeviceSuits(device, need.requirements.accelerator())) continue;
    if (device.problem().empty() && (!need.container || device.container_problem().empty())) {
      ++working;
    } else {
      broken = &device;
    }
  }
  if (broken == nullptr || working >= need.requirements.accelerator().count()) return "";
  return DeviceProblem(*broken);
}

bool Agent::Suits(const HostRequirements& need) const {
  return !ephemeral_used && IsLargeEnough(host(), need.requirements) &&
         (need.local_image.empty() || inventory.images.contains(need.local_image));
}

CpuMemory Agent::CpuJobAllowance(bool have_other_hosts) const {
  const auto allowance = [&](int64_t all, int64_t per_device) {
    const int64_t spare = all - per_device * host().devices_size();
    return have_other_hosts ? std::min(spare, all / 2) : std::max(spare, all / 2);
  };
  return {allowance(host().millicpus(), std::max<int64_t>(record.millicpus_per_device(), 1000)),
          Bytes(allowance(host().memory_bytes(), record.memory_bytes_per_device()))};
}

bool Agent::NoteDeviceShare(const v1::Grant& grant) {
  if (grant.device_ids().empty()) return false;
  const int64_t millicpus = grant.millicpus() / grant.device_ids_size();
  const int64_t memory = grant.memory_bytes() / grant.device_ids_size();
  if (millicpus <= record.millicpus_per_device() && memory <= record.memory_bytes_per_device()) {
    return false;
  }
  record.set_millicpus_per_device(std::max(millicpus, record.millicpus_per_device()));
  record.set_memory_bytes_per_device(std::max(memory, record.memory_bytes_per_device()));
  return true;
}

FreeResources Agent::BesideHelpers(FreeResources room) const {
  for (const auto& [id, helper] : helpers) room.Take(helper.grant);
  return room;
}

bool Agent::IsStoppingHelpers() const {
  return absl::c_any_of(helpers, [](const auto& entry) { return entry.second.stopping; });
}

v1::Agent Agent::Describe() const {
  v1::Agent out;
  out.set_name(name());
  *out.mutable_host() = host();
  out.set_program_version(record.program_version());
  *out.mutable_since_time() = record.since_time();

  std::vector<std::string> reasons;
  if (!InService()) reasons.push_back(WhyHostOutOfService(*this, record.suspension()));
  if (!host().engine_problem().empty()) reasons.push_back(host().engine_problem());
  out.set_state(reasons.empty() ? v1::AGENT_STATE_READY : v1::AGENT_STATE_UNHEALTHY);
  if (IsLeaving() || ephemeral_used) out.set_state(v1::AGENT_STATE_DRAINING);
  if (!online) out.set_state(v1::AGENT_STATE_OFFLINE);
  for (const v1::Device& device : host().devices()) {
    if (!device.problem().empty()) reasons.push_back(DeviceProblem(device));
  }
  AddContainerProblems(host(), reasons);
  if (!host().discovery_problem().empty()) reasons.push_back(host().discovery_problem());
  out.set_reason(absl::StrJoin(reasons, "; "));

  v1::Grant& sum = *out.mutable_allocated();
  const auto add = [&](const std::string& job, const v1::Grant& grant) {
    out.add_jobs(job);
    sum.set_millicpus(sum.millicpus() + grant.millicpus());
    sum.set_memory_bytes(sum.memory_bytes() + grant.memory_bytes());
    sum.set_disk_bytes(sum.disk_bytes() + grant.disk_bytes());
    sum.mutable_device_ids()->MergeFrom(grant.device_ids());
  };
  for (const auto& [id, allocation] : allocations) add(allocation.job, allocation.grant);
  for (const auto& [id, helper] : helpers) {
    add(helper.job + (helper.stopping ? " (helper, being stopped)" : " (helper)"), helper.grant);
  }
  if (cluster != nullptr) cluster->Describe(out);
  return out;
}

}  // namespace buildml::server
