#include "tests/faults/cluster.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "common/api/terms.h"
#include "server/scheduler/pod_names.h"
#include "tests/faults/state_folder.h"

namespace buildml::faults {
namespace {

constexpr char kGpuResource[] = "nvidia.com/gpu";
constexpr int64_t kPodOverheadMillicpus = 100;
constexpr absl::Duration kRedial = absl::Seconds(5);

v1::Outcome PodLost(const std::string& message) {
  return Failure(v1::FAILURE_KIND_AGENT_LOST, message);
}

}  // namespace

Cluster::Cluster(World& world, Referee& referee, Server& server)
    : world_(world), referee_(referee), server_(server) {
  // Kubernetes may lose a Pod at any time.
  referee_.Excuse(kName);
  host_.set_engine("kubernetes");
  host_.set_caches_compiles(true);
  v1::Cluster& cluster = *host_.mutable_cluster();
  cluster.mutable_pod_overhead()->set_millicpus(kPodOverheadMillicpus);
  cluster.set_max_pending_pods(1 + world_.Below(2));
  cluster.set_pending_timeout_seconds(world_.OneIn(2) ? 45 : 600);
  v1::QuotaLimit& quota = *cluster.add_quota_limits();
  quota.set_resource("millicpus");
  quota.set_hard(2500 + 1000 * world_.Below(5));
  for (const int gpus : {0, 2}) {
    v1::NodeGroup& group = *cluster.add_groups();
    group.set_name(gpus == 0 ? "cpu" : "gpu");
    group.set_arch("x86_64");
    group.set_millicpus(2500 + 1000 * gpus);
    group.set_memory_bytes(GiB(12).count());
    group.set_max_nodes(2);
    while (group.devices_size() < gpus) {
      v1::Device& device = *group.add_devices();
      device.set_id(absl::StrCat("gpu", group.devices_size()));
      device.set_kind("cuda");
      device.set_resource(kGpuResource);
    }
    for (int nodes = world_.Below(3); nodes > 0; --nodes) AddNode(group);
  }
  world_.After(absl::ZeroDuration(), [this] { Connect(); });
}

void Cluster::Strike(absl::Duration time) {
  const auto last = [&](absl::Time& until, const char* what) {
    world_.Note(what, " for ", absl::FormatDuration(time));
    until = std::max(until, world_.now() + time);
    world_.After(time, [this] { Schedule(); });
  };
  const PodPtr pod =
      pods_.empty() ? nullptr : std::next(pods_.begin(), world_.Below(pods_.size()))->second;
  switch (world_.Below(8)) {
    case 0:
      last(dead_until_, "the controller is dead");
      gone_.clear();
      if (wire_ == nullptr) return;
      std::exchange(wire_, nullptr)->HangUp();
      return Connect();
    case 1:
      last(cut_off_until_, "the cluster is cut off");
      if (wire_ != nullptr) wire_->Cut();
      for (const auto& [id, each] : pods_) {
        if (each->wire != nullptr) each->wire->Cut();
      }
      return;
    case 2:
    case 3:
      return last(full_until_, "other namespaces fill the cluster");
    case 4:
      return last(gated_until_, "the cluster admits no Pod");
    case 5:
      return LoseNode();
    case 6:
      if (pod != nullptr) Delete(pod->order.attempt_id(), PodLost("the Pod was deleted"));
      return;
    default:
      if (pod == nullptr) return;
      referee_.preemptions().OnNotice(kName);
      pod->status.set_disruption("a drain");
      Report(ReportOf(*pod, v1::ATTEMPT_PHASE_SETUP));
      WhileThere(pod, world_.UpTo(absl::Seconds(30)), [this](Pod& evicted) {
        Delete(evicted.order.attempt_id(), PodLost("the Pod was evicted"));
      });
  }
}

void Cluster::Connect() {
  if (world_.now() >= std::max(dead_until_, cut_off_until_)) wire_ = server_.Accept();
  const auto redial = [this] { world_.After(world_.UpTo(kRedial), [this] { Connect(); }); };
  if (wire_ == nullptr) return redial();
  wire_->at_agent.receive = [this](const v1::AttachResponse& orders) { Obey(orders); };
  wire_->at_agent.ended = [this, redial] {
    wire_ = nullptr;
    redial();
  };
  v1::AttachRequest greeting;
  greeting.mutable_hello()->set_name(kName);
  greeting.mutable_hello()->set_instance_id(kName);
  greeting.mutable_hello()->set_protocol_version(kProtocolVersion);
  *greeting.mutable_host() = host_;
  for (const auto& [id, pod] : pods_) {
    *greeting.add_attempts() = ReportOf(*pod, v1::ATTEMPT_PHASE_SETUP);
  }
  for (const auto& [id, report] : gone_) *greeting.add_attempts() = report;
  wire_->SendToServer(std::move(greeting));
}

void Cluster::Obey(const v1::AttachResponse& orders) {
  world_.Expect(!orders.probe(), "the cluster is asked to probe itself");
  for (const std::string& id : orders.forget()) {
    if (pods_.contains(id)) Delete(id, std::nullopt);
    gone_.erase(id);
  }
  for (const v1::Assignment& order : orders.start()) {
    if (!absl::c_linear_search(orders.forget(), order.attempt_id())) Create(order);
  }
  for (const std::string& id : orders.stop()) {
    if (pods_.contains(id)) Delete(id, Failure(v1::FAILURE_KIND_CANCELLED, ""));
  }
}

void Cluster::Create(const v1::Assignment& order) {
  const std::string& id = order.attempt_id();
  if (pods_.contains(id) || gone_.contains(id)) return;
  world_.Note("the cluster makes a Pod for ", id, " in ", order.grant().pod().group());
  pods_[id] = std::make_shared<Pod>(Pod{.order = order});
  pods_[id]->status.set_name(absl::StrCat("pod", ++last_pod_));
  int64_t millicpus = 0;
  for (const auto& [each, pod] : pods_) {
    millicpus += pod->order.grant().millicpus() + kPodOverheadMillicpus;
  }
  referee_.OnPodOrdered(order, millicpus <= host_.cluster().quota_limits(0).hard());
  Report(ReportOf(*pods_[id], v1::ATTEMPT_PHASE_SETUP));
  ScheduleSoon();
}

void Cluster::Report(const v1::AttemptReport& report) {
  v1::AttachRequest news;
  *news.add_attempts() = report;
  if (wire_ != nullptr) wire_->SendToServer(std::move(news));
}

void Cluster::Announce() {
  v1::AttachRequest news;
  *news.mutable_host() = host_;
  if (wire_ != nullptr) wire_->SendToServer(std::move(news));
}

v1::AttemptReport Cluster::ReportOf(const Pod& pod, v1::AttemptPhase phase) {
  v1::AttemptReport report;
  report.set_attempt_id(pod.order.attempt_id());
  report.set_execution_id(pod.order.execution_id());
  report.set_phase(phase);
  *report.mutable_grant() = pod.order.grant();
  *report.mutable_pod() = pod.status;
  if (phase == v1::ATTEMPT_PHASE_ENDED) *report.mutable_outcome() = pod.outcome;
  return report;
}

void Cluster::AddNode(v1::NodeGroup& group) {
  v1::Node& node = *group.add_nodes();
  node.set_name(absl::StrCat("node", ++last_node_));
  node.mutable_room()->set_millicpus(group.millicpus());
  node.mutable_room()->set_memory_bytes(group.memory_bytes());
  (*node.mutable_room()->mutable_devices())[kGpuResource] = group.devices_size();
}

void Cluster::LoseNode() {
  v1::NodeGroup& group = *host_.mutable_cluster()->mutable_groups(world_.Below(2));
  if (group.nodes().empty()) return;
  const std::string name = group.nodes(0).name();
  world_.Note("the cluster loses ", name);
  group.mutable_nodes()->DeleteSubrange(0, 1);
  Announce();
  for (const auto& [id, pod] : std::map(pods_)) {
    if (pod->status.node() != name) continue;
    if (pod->wire != nullptr) pod->wire->Cut();
    Delete(id, PodLost("the Pod's node was lost"));
  }
  ScheduleSoon();
}

void Cluster::ScheduleSoon() {
  world_.After(world_.UpTo(absl::Seconds(world_.OneIn(10) ? 40 : 1)), [this] { Schedule(); });
}

void Cluster::Schedule() {
  for (const auto& [id, pod] : pods_) {
    if (!pod->status.node().empty()) continue;
    const v1::Grant& grant = pod->order.grant();
    v1::NodeGroup& group = *std::ranges::find(*host_.mutable_cluster()->mutable_groups(),
                                              grant.pod().group(), &v1::NodeGroup::name);
    std::vector<std::string> with_room;
    for (const v1::Node& node : group.nodes()) {
      if (HasRoom(group, node, grant)) with_room.push_back(node.name());
    }
    v1::PodWait wait = with_room.empty() ? v1::POD_WAIT_NODE : v1::POD_WAIT_UNSPECIFIED;
    if (world_.now() < gated_until_) wait = v1::POD_WAIT_ADMISSION;
    if (wait == v1::POD_WAIT_NODE) Grow(group);
    if (wait == v1::POD_WAIT_UNSPECIFIED) {
      pod->status.set_node(with_room[world_.Below(with_room.size())]);
      WhileThere(pod, world_.UpTo(kRedial), [this](Pod& bound) { ConnectPod(bound); });
    } else if (wait == pod->status.wait()) {
      continue;
    }
    pod->status.set_wait(wait);
    Report(ReportOf(*pod, v1::ATTEMPT_PHASE_SETUP));
  }
}

bool Cluster::HasRoom(const v1::NodeGroup& group, const v1::Node& node,
                      const v1::Grant& grant) const {
  int64_t millicpus = grant.millicpus() + kPodOverheadMillicpus;
  int64_t memory = grant.memory_bytes();
  int devices = grant.device_ids_size();
  for (const auto& [id, pod] : pods_) {
    if (pod->status.node() != node.name()) continue;
    millicpus += pod->order.grant().millicpus() + kPodOverheadMillicpus;
    memory += pod->order.grant().memory_bytes();
    devices += pod->order.grant().device_ids_size();
  }
  return world_.now() >= full_until_ && millicpus <= group.millicpus() &&
         memory <= group.memory_bytes() && devices <= group.devices_size() &&
         !absl::c_linear_search(grant.pod().avoided_nodes(), node.name());
}

void Cluster::Grow(v1::NodeGroup& group) {
  if (coming_[group.name()] > 0 || group.nodes_size() >= group.max_nodes()) return;
  ++coming_[group.name()];
  world_.After(world_.UpTo(absl::Seconds(90)), [this, &group] {
    --coming_[group.name()];
    world_.Note("the cluster grows by a node of ", group.name());
    AddNode(group);
    Announce();
    ScheduleSoon();
  });
}

void Cluster::Delete(const std::string& id, const std::optional<v1::Outcome>& outcome) {
  const PodPtr pod = pods_.extract(id).mapped();
  world_.Note("the Pod of ", pod->order.attempt_id(), " is deleted");
  if (pod->wire != nullptr) pod->wire->HangUp();
  ScheduleSoon();
  if (!outcome || world_.now() < dead_until_) return;
  pod->outcome = *outcome;
  pod->status.set_never_started(pod->status.node().empty());
  Report(gone_[pod->order.attempt_id()] = ReportOf(*pod, v1::ATTEMPT_PHASE_ENDED));
}

void Cluster::WhileThere(const PodPtr& pod, absl::Duration delay,
                         std::function<void(Pod&)> action) {
  world_.After(delay, [weak = std::weak_ptr(pod), action = std::move(action)] {
    if (const PodPtr there = weak.lock()) action(*there);
  });
}

void Cluster::ConnectPod(Pod& pod) {
  const std::string id = pod.order.attempt_id();
  const auto redial = [this, id] {
    pods_.at(id)->wire = nullptr;
    WhileThere(pods_.at(id), world_.UpTo(kRedial), [this](Pod& again) { ConnectPod(again); });
  };
  if (world_.now() >= cut_off_until_) pod.wire = server_.Accept();
  if (pod.wire == nullptr) return redial();
  pod.wire->at_agent.receive = [this, id](const v1::AttachResponse& orders) {
    const PodPtr held = pods_.at(id);
    ObeyInPod(*held, orders);
  };
  pod.wire->at_agent.ended = redial;
  v1::AttachRequest greeting;
  greeting.mutable_hello()->set_name(server::PodStreamName(kName, id));
  // A Pod that is made again for an attempt is another instance.
  greeting.mutable_hello()->set_instance_id(pod.status.name());
  *greeting.add_attempts() = ReportOf(pod, pod.phase);
  pod.wire->SendToServer(std::move(greeting));
}

void Cluster::ObeyInPod(Pod& pod, const v1::AttachResponse& orders) {
  const PodPtr own = pods_.at(pod.order.attempt_id());
  if (!orders.forget().empty()) {
    return Delete(pod.order.attempt_id(), PodLost("the Pod's agent exited"));
  }
  if (!orders.start().empty() && pod.phase == v1::ATTEMPT_PHASE_UNSPECIFIED) {
    world_.Note("a Pod runs ", pod.order.attempt_id(), " on ", pod.status.node());
    referee_.OnLaunched(kName, pod.order.attempt_id());
    Advance(pod, v1::ATTEMPT_PHASE_RUNNING);
    const absl::Duration most = world_.OneIn(4) ? absl::Milliseconds(200) : absl::Minutes(2);
    WhileThere(own, world_.UpTo(most), [this](Pod& done) {
      Advance(done, v1::ATTEMPT_PHASE_ENDED, StateFolder::RandomResult(world_, done.order));
    });
  }
  if (orders.stop().empty()) return;
  WhileThere(own, world_.UpTo(absl::Seconds(15)), [this](Pod& stopped) {
    Advance(stopped, v1::ATTEMPT_PHASE_ENDED, Failure(v1::FAILURE_KIND_CANCELLED, ""));
  });
}

void Cluster::Advance(Pod& pod, v1::AttemptPhase phase, v1::Outcome outcome) {
  if (pod.phase == v1::ATTEMPT_PHASE_ENDED) return;
  pod.phase = phase;
  pod.outcome = std::move(outcome);
  if (phase == v1::ATTEMPT_PHASE_ENDED && Succeeded(pod.outcome)) {
    referee_.OnSucceeded(pod.order.attempt_id());
  }
  v1::AttachRequest news;
  *news.add_attempts() = ReportOf(pod, phase);
  if (pod.wire != nullptr) pod.wire->SendToServer(std::move(news));
}

}  // namespace buildml::faults
