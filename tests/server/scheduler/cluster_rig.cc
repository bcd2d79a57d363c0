#include "tests/server/scheduler/cluster_rig.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/scheduler/pod_names.h"

namespace buildml::server {

ClusterRig::ClusterRig(const SchedulerSettings& settings) : Rig(settings) {
  host.set_engine("kubernetes");
  host.set_caches_compiles(true);
  cluster().set_max_pending_pods(2);
  deliver_to_others = std::bind_front(&ClusterRig::Obey, this);
}

v1::NodeGroup& ClusterRig::AddGroup(const std::string& name, const GroupDef& group) {
  v1::NodeGroup& added = *cluster().add_groups();
  added.set_name(name);
  added.set_arch("x86_64");
  added.set_millicpus(group.cpus * 1000);
  added.set_memory_bytes(GiB(group.memory_gib).count());
  added.set_disk_bytes(GiB(100).count());
  added.set_max_nodes(group.max_nodes);
  for (int number = 0; number < group.gpus; ++number) {
    v1::Device& device = *added.add_devices();
    device.set_id(absl::StrCat("gpu", number));
    device.set_kind("cuda");
    device.set_arch("sm_90");
    device.set_memory_bytes(GiB(80).count());
    device.set_resource(kGpu);
  }
  for (int number = 0; number < group.nodes; ++number) AddNode(name);
  return added;
}

v1::Node& ClusterRig::AddNode(const std::string& group) {
  v1::NodeGroup& found =
      *std::ranges::find(*cluster().mutable_groups(), group, &v1::NodeGroup::name);
  v1::Node& node = *found.add_nodes();
  node.set_name(absl::StrCat(group, found.nodes_size() - 1));
  v1::PodResources& room = *node.mutable_room();
  room.set_millicpus(found.millicpus());
  room.set_memory_bytes(found.memory_bytes());
  room.set_disk_bytes(found.disk_bytes());
  for (const v1::Device& device : found.devices()) ++(*room.mutable_devices())[device.resource()];
  return node;
}

void ClusterRig::AddQuota(const std::string& resource, int64_t hard, int64_t used_by_others) {
  v1::QuotaLimit& limit = *cluster().add_quota_limits();
  limit.set_quota("builds");
  limit.set_key(resource == "millicpus" ? "requests.cpu" : resource);
  limit.set_resource(resource);
  limit.set_hard(hard);
  limit.set_used_by_others(used_by_others);
}

void ClusterRig::Sync() {
  v1::AttachRequest message;
  *message.mutable_host() = host;
  if (std::exchange(connected_, true)) {
    scheduler().OnAgentMessage(kName, message, now());
  } else {
    message.mutable_hello()->set_name(kName);
    message.mutable_hello()->set_instance_id("first");
    message.mutable_hello()->set_protocol_version(kProtocolVersion);
    for (const auto& [id, pod] : pods) {
      *message.add_attempts() = ReportOf(pod, v1::ATTEMPT_PHASE_SETUP);
    }
    Ok(scheduler().OnAttach(message, now()));
  }
  Schedule();
  Settle();
}

void ClusterRig::RestartAndAttach() {
  Restart();
  connected_ = false;
  for (auto& [id, pod] : pods) {
    if (pod.attached) AttachPod(pod);
  }
  Sync();
  AttachAll();
}

FakePod& ClusterRig::PodOf(const std::string& job) {
  const auto found =
      absl::c_find_if(pods, [&job](const auto& entry) { return entry.second.job() == job; });
  if (found == pods.end()) FAIL(job << " has no Pod; these have: " << Pods());
  return found->second;
}

void ClusterRig::FinishPod(const std::string& job, v1::FailureKind failure) {
  const FakePod& pod = PodOf(job);
  REQUIRE(pod.attached);
  v1::AttemptReport report = ReportOf(pod, v1::ATTEMPT_PHASE_ENDED);
  *report.mutable_outcome() = Failure(failure, EnumWord(failure));
  *report.mutable_outcome()->mutable_usage()->mutable_run_time() = ToProto(absl::Minutes(10));
  Tell(PodStreamName(kName, report.attempt_id()), report);
  Settle();
}

void ClusterRig::KillPod(const std::string& job, const v1::Outcome& outcome) {
  FakePod& pod = PodOf(job);
  DetachPod(pod);
  v1::AttemptReport report = ReportOf(pod, v1::ATTEMPT_PHASE_ENDED);
  *report.mutable_outcome() = outcome;
  Tell(kName, report);
  Settle();
}

void ClusterRig::ReportPod(const std::string& job) {
  Tell(kName, ReportOf(PodOf(job), v1::ATTEMPT_PHASE_SETUP));
  Settle();
}

std::string ClusterRig::Pods() const {
  std::vector<std::string> all;
  all.reserve(pods.size());
  for (const auto& [id, pod] : pods) {
    all.push_back(
        absl::StrCat(pod.job(), "@", pod.status.node().empty() ? "-" : pod.status.node()));
  }
  std::sort(all.begin(), all.end());
  return absl::StrJoin(all, " ");
}

int ClusterRig::Unbound() const {
  return static_cast<int>(
      absl::c_count_if(pods, [](const auto& entry) { return entry.second.status.node().empty(); }));
}

std::string ClusterRig::Why(RunId run, const std::string& job) {
  std::string text;
  const v1::QueueExplanation explanation = Explain(run, job);
  for (const v1::HostVerdict& verdict : explanation.hosts()) {
    absl::StrAppend(&text, text.empty() ? "" : "\n", verdict.agent(), ": ", verdict.reason());
  }
  return text;
}

v1::AttemptReport ClusterRig::ReportOf(const FakePod& pod, v1::AttemptPhase phase) {
  v1::AttemptReport report;
  report.set_attempt_id(pod.order.attempt_id());
  report.set_execution_id(pod.order.execution_id());
  report.set_phase(phase);
  *report.mutable_grant() = pod.order.grant();
  *report.mutable_pod() = pod.status;
  return report;
}

void ClusterRig::Obey(const std::string& stream, const v1::AttachResponse& orders) {
  if (IsPodStream(stream)) {
    const auto pod = pods.find(AttemptOfPodStream(stream));
    if (pod == pods.end()) return;
    if (!orders.stop().empty()) pod->second.told_to_stop = true;
    if (!orders.forget().empty()) DetachPod(pod->second);
    return;
  }
  if (orders.has_welcome()) CHECK(orders.welcome().knows_clusters());
  if (orders.probe()) FAIL("a cluster is asked to probe itself");
  for (const v1::Assignment& order : orders.start()) {
    if (order.helper()) FAIL("a cluster is given a helper");
    pods.try_emplace(order.attempt_id(), FakePod{order});
  }
  for (const std::string& id : orders.stop()) {
    if (!pods.contains(id)) continue;
    v1::AttemptReport report = ReportOf(pods.at(id), v1::ATTEMPT_PHASE_ENDED);
    *report.mutable_outcome() = Failure(v1::FAILURE_KIND_CANCELLED, "deleted");
    DetachPod(pods.at(id));
    pods.erase(id);
    Tell(kName, report);
  }
  for (const std::string& id : orders.forget()) {
    if (auto pod = pods.extract(id)) DetachPod(pod.mapped());
  }
  Schedule();
}

void ClusterRig::Schedule() {
  Uses uses;
  for (const auto& [id, pod] : pods) {
    uses[pod.status.node()].first +=
        pod.order.grant().millicpus() + cluster().pod_overhead().millicpus();
    uses[pod.status.node()].second += pod.order.grant().device_ids_size();
  }
  for (auto& [id, pod] : pods) {
    if (!pod.status.node().empty()) continue;
    const bool is_held =
        held_by != v1::POD_WAIT_UNSPECIFIED && pod.order.grant().pod().group() != unheld_group;
    const std::string node = is_held ? "" : ChooseNode(pod, uses);
    v1::PodWait wait = pulls_slowly ? v1::POD_WAIT_CONTAINERS : v1::POD_WAIT_UNSPECIFIED;
    if (node.empty()) wait = is_held ? held_by : v1::POD_WAIT_NODE;
    if (node.empty() && wait == pod.status.wait()) continue;
    pod.status.set_node(node);
    pod.status.set_wait(wait);
    pod.status.set_reason(wait == v1::POD_WAIT_UNSPECIFIED ? "" : "Kubernetes' reason");
    Tell(kName, ReportOf(pod, v1::ATTEMPT_PHASE_SETUP));
    if (wait == v1::POD_WAIT_UNSPECIFIED) AttachPod(pod);
  }
  most_unbound = std::max(most_unbound, Unbound());
}

std::string ClusterRig::ChooseNode(const FakePod& pod, Uses& uses) {
  const v1::Grant& grant = pod.order.grant();
  const int64_t millicpus = grant.millicpus() + cluster().pod_overhead().millicpus();
  const auto& nodes =
      std::ranges::find(cluster().groups(), grant.pod().group(), &v1::NodeGroup::name)->nodes();
  const auto fits = [&](const v1::Node& node) {
    const auto& [used_cpus, used_gpus] = uses[node.name()];
    const int gpus = node.room().devices().empty() ? 0 : node.room().devices().begin()->second;
    return node.problem().empty() &&
           !absl::c_linear_search(grant.pod().avoided_nodes(), node.name()) &&
           used_cpus + hidden_cpus[node.name()] * 1000 + millicpus <= node.room().millicpus() &&
           used_gpus + grant.device_ids_size() <= gpus;
  };
  const auto preferred = std::ranges::find(nodes, grant.pod().preferred_node(), &v1::Node::name);
  const v1::Node* chosen = nullptr;
  if (!ignores_preference && preferred != nodes.end() && fits(*preferred)) {
    chosen = &*preferred;
  } else if (const auto last = std::find_if(nodes.rbegin(), nodes.rend(), fits);
             last != nodes.rend()) {
    chosen = &*last;
  }
  if (chosen == nullptr) return "";
  uses[chosen->name()].first += millicpus;
  uses[chosen->name()].second += grant.device_ids_size();
  return chosen->name();
}

void ClusterRig::AttachPod(FakePod& pod) {
  v1::AttachRequest hello;
  hello.mutable_hello()->set_name(PodStreamName(kName, pod.order.attempt_id()));
  hello.mutable_hello()->set_instance_id("pod");
  *hello.add_attempts() = ReportOf(pod, v1::ATTEMPT_PHASE_RUNNING);
  Ok(scheduler().OnAttach(hello, now()));
  pod.attached = true;
}

void ClusterRig::DetachPod(FakePod& pod) {
  if (!std::exchange(pod.attached, false)) return;
  scheduler().OnDetach(PodStreamName(kName, pod.order.attempt_id()), now());
}

void ClusterRig::Tell(const std::string& stream, const v1::AttemptReport& report) {
  v1::AttachRequest message;
  *message.add_attempts() = report;
  scheduler().OnAgentMessage(stream, message, now());
}

}  // namespace buildml::server
