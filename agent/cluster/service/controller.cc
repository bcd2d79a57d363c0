#include "agent/cluster/service/controller.h"

#include <nlohmann/json.hpp>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "agent/cluster/kube/watcher.h"
#include "agent/cluster/service/pod_caller.h"
#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/program.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr char kPods[] = "pods";
constexpr char kNodes[] = "nodes";
constexpr char kQuotas[] = "resourcequotas";
constexpr char kLimitRanges[] = "limitranges";
constexpr char kOwner[] = "the Pods' owner";

// Calls that may be under way at once, beside the watches. That is a small part of what the API
// server lets one service account have, and enough for the default rate at 80 ms a call.
constexpr int kCallThreads = 8;
// The server stores each new Host, so no more than one is sent in this time.
constexpr absl::Duration kAdvanceInterval = absl::Seconds(1);
constexpr absl::Duration kStopCheckInterval = absl::Milliseconds(100);
// How long the API server may be away before the cluster takes no new jobs.
constexpr absl::Duration kProblemPatience = absl::Seconds(5);
constexpr absl::Duration kOwnerInterval = absl::Seconds(30);

// Sets or, with no `facts`, removes an entry. Returns whether that changed anything.
template <typename Facts>
bool UpdateFacts(std::map<std::string, Facts>& all, const std::string& name,
                 std::optional<Facts> facts) {
  if (!facts) return all.erase(name) > 0;
  const auto [entry, is_new] = all.try_emplace(name);
  return std::exchange(entry->second, *facts) != *facts || is_new;
}

template <typename Facts>
bool KeepOnly(std::map<std::string, Facts>& all, const std::set<std::string>& names) {
  return std::erase_if(all, [&names](const auto& entry) { return !names.contains(entry.first); }) >
         0;
}

}  // namespace

Controller::Controller(const ControllerSettings& settings, kube::ApiClient& api,
                       rpc::Connection server, std::string instance_id, ControllerHealth& health)
    : settings_(settings),
      api_(api),
      server_(std::move(server)),
      instance_id_(std::move(instance_id)),
      health_(health),
      table_(settings.name, settings.pods),
      unlisted_({kPods, kNodes, kQuotas, kLimitRanges}) {
  if (!settings.owner.empty()) unlisted_.insert(kOwner);
}

absl::Status Controller::Run(const Interrupt& stop) {
  std::vector<std::thread> threads;
  for (const char* kind : {kPods, kNodes, kQuotas, kLimitRanges}) {
    threads.emplace_back([this, kind] { Follow(kind); });
  }
  if (!settings_.owner.empty()) threads.emplace_back([this] { FollowOwner(); });
  {
    const absl::MutexLock lock(&mutex_);
    // The server takes an attempt that the stream's first message lacks for lost.
    while (!unlisted_.empty() && !stop.raised()) {
      const std::string problem = LastingProblem(absl::ZeroDuration());
      health_.SetProblem(problem.empty() ? "listing the cluster" : problem);
      changed_.WaitWithTimeout(&mutex_, kStopCheckInterval);
    }
    if (!stop.raised()) {
      Advance();
      health_.SetProblem("connecting to the server");
      LogInfo("found ", Count(std::ssize(facts_.nodes), "node"), ", and ",
              Count(std::ssize(own_pods_), "Pod"), " of its own in ",
              settings_.pods.namespace_name);
      for (int i = 0; i < kCallThreads; ++i) threads.emplace_back([this] { MakeCalls(); });
      threads.emplace_back([this] { ServeServer(); });
    }
  }
  while (!finished_.raised() && stop.Sleep(kAdvanceInterval)) {
    const absl::MutexLock lock(&mutex_);
    Advance();
  }
  Finish(absl::OkStatus());
  for (std::thread& thread : threads) thread.join();
  health_.SetConnected(false);
  health_.SetPods({});
  const absl::MutexLock lock(&mutex_);
  return result_;
}

void Controller::Finish(const absl::Status& status) {
  server_.Close();
  const absl::MutexLock lock(&mutex_);
  result_.Update(status);
  finished_.Raise();
  has_call_.SignalAll();
}

void Controller::Follow(const std::string& kind) {
  const std::string path =
      kind == kNodes ? "/api/v1/nodes" : kube::CollectionPath(settings_.pods.namespace_name, kind);
  kube::Watcher(api_, path,
                {.on_object = [&](const nlohmann::json& object,
                                  bool deleted) { OnObject(kind, object, deleted); },
                 .on_listed = [&](const std::set<std::string>& names) { OnListed(kind, names); },
                 .on_problem = [&](const std::string& message) { OnProblem(kind, message); }})
      .Run(finished_);
}

// An owner that has been made anew has another uid, and Kubernetes deletes Pods that name the old.
// One that is gone is still named, so that a controller which outlives its chart leaves no Pod.
void Controller::FollowOwner() {
  const std::string path =
      kube::CollectionPath(settings_.pods.namespace_name, "configmaps/" + settings_.owner);
  http::KeptConnections connections;
  for (bool has_failed = false; !finished_.raised();) {
    const kube::ApiReply reply = api_.Call({.path = path}, connections, finished_);
    if (finished_.raised()) return;
    if (reply.ok()) {
      const absl::MutexLock lock(&mutex_);
      owner_ = {settings_.owner, kube::MetadataText(kube::ParseObject(reply.body), "uid")};
      unlisted_.erase(kOwner);
      changed_.SignalAll();
    }
    if (std::exchange(has_failed, !reply.ok()) == reply.ok()) OnProblem(kOwner, reply.message);
    finished_.Sleep(reply.ok() ? kOwnerInterval : absl::Seconds(2));
  }
}

void Controller::OnObject(const std::string& kind, const nlohmann::json& object, bool deleted) {
  if (kind == kPods) return OnPod(object, deleted);
  const std::string name = kube::MetadataText(object, "name");
  const auto unless_deleted = [deleted](auto facts) {
    return deleted ? std::nullopt : std::optional(std::move(facts));
  };
  const absl::MutexLock lock(&mutex_);
  if (kind == kNodes) {
    table_.OnNode(name, !deleted && IsNodeReady(object));
    facts_changed_ |=
        UpdateFacts(facts_.nodes, name, unless_deleted(ReadNode(object, settings_.pods)));
  } else if (kind == kQuotas) {
    facts_changed_ |= UpdateFacts(facts_.quotas, name, unless_deleted(ReadQuota(object)));
  } else {
    facts_changed_ |=
        UpdateFacts(facts_.limit_ranges, name, unless_deleted(ReadLimitRange(object)));
  }
}

void Controller::OnPod(const nlohmann::json& object, bool deleted) {
  PodState pod = ReadPodState(object);
  const std::string name = pod.name;
  const std::optional<OtherPodFacts> room =
      deleted ? std::nullopt : std::optional(ReadOtherPod(object));
  const absl::MutexLock lock(&mutex_);
  const bool is_counted = table_.OnPod(std::move(pod), deleted, SteadyNow());
  UpdateFacts(own_pods_, name, is_counted ? room : std::nullopt);
  facts_changed_ |= UpdateFacts(facts_.other_pods, name, is_counted ? std::nullopt : room);
  PostNews();
}

void Controller::OnListed(const std::string& kind, const std::set<std::string>& names) {
  const absl::MutexLock lock(&mutex_);
  if (kind == kPods) {
    KeepOnly(own_pods_, names);
    facts_changed_ |= KeepOnly(facts_.other_pods, names);
    table_.OnPodsListed(names, SteadyNow());
    PostNews();
  } else if (kind == kNodes) {
    for (const auto& [name, node] : facts_.nodes) {
      if (!names.contains(name)) table_.OnNode(name, false);
    }
    facts_changed_ |= KeepOnly(facts_.nodes, names);
  } else {
    facts_changed_ |=
        kind == kQuotas ? KeepOnly(facts_.quotas, names) : KeepOnly(facts_.limit_ranges, names);
  }
  unlisted_.erase(kind);
  changed_.SignalAll();
}

void Controller::OnProblem(const std::string& kind, const std::string& message) {
  const absl::MutexLock lock(&mutex_);
  if (message.empty()) {
    problems_.erase(kind);
    if (problems_.empty()) LogInfo("following the cluster again");
    return;
  }
  const std::string whole =
      absl::StrCat("the controller cannot read ", kind, ": ", Shorten(message, 500));
  LogWarning(whole, "; will keep trying");
  problems_.try_emplace(kind, Problem{.since = SteadyNow()}).first->second.message = whole;
}

std::string Controller::LastingProblem(absl::Duration least) const {
  for (const auto& [kind, problem] : problems_) {
    if (SteadyNow() - problem.since >= least) return problem.message;
  }
  return "";
}

void Controller::MakeCalls() {
  PodCaller caller(settings_, api_, server_, finished_);
  const absl::MutexLock lock(&mutex_);
  while (!finished_.raised()) {
    const std::optional<PodCall> call = table_.NextCall(SteadyNow());
    if (!call) {
      has_call_.Wait(&mutex_);
      continue;
    }
    PostNews();
    const std::shared_ptr<const ClusterView> view = view_;
    const PodOwner owner = owner_;
    mutex_.Unlock();
    const PodAnswer answer = caller.Call(*call, *view, owner);
    mutex_.Lock();
    const kube::ApiReply& reply = answer.reply;
    const bool has_failed =
        !answer.failure && !reply.ok() && !reply.already_exists() && !reply.not_found();
    if (has_failed && !finished_.raised() && SteadyNow() >= next_call_warning_) {
      next_call_warning_ = SteadyNow() + absl::Seconds(10);
      LogWarning("a call for the Pod ", call->pod_name, " failed: ", Shorten(reply.message, 500));
    }
    table_.OnAnswer(call->pod_name, answer, SteadyNow());
    PostNews();
  }
}

void Controller::ServeServer() {
  v1::Hello hello;
  hello.set_name(settings_.name);
  hello.set_instance_id(instance_id_);
  hello.set_protocol_version(kProtocolVersion);
  hello.set_program_version(ProgramVersion());
  const absl::Status status = server_.Run(
      hello, reports_, [this](const v1::AttachResponse& orders) { OnOrders(orders); },
      /*gives_way=*/false, [this](const absl::Status& end) { return OnStreamEnded(end); });
  Finish(status.ok() || absl::IsAborted(status) ? status
                                                : absl::PermissionDeniedError(status.message()));
}

void Controller::OnOrders(const v1::AttachResponse& orders) {
  if (orders.has_welcome() && !orders.welcome().knows_clusters()) {
    return Finish(absl::PermissionDeniedError(
        absl::StrCat("the server is version ", Shorten(orders.welcome().program_version()),
                     ", which cannot use a cluster; upgrade it")));
  }
  if (orders.has_welcome()) {
    health_.SetConnected(true);
    health_.SetProblem("");
  }
  const absl::MutexLock lock(&mutex_);
  table_.OnOrders(orders, SteadyNow());
  PostNews();
}

bool Controller::OnStreamEnded(const absl::Status& status) {
  health_.SetConnected(false);
  // The server keeps to a controller that has an order for which there is no Pod yet. A rollout
  // ends that one only once this one is ready.
  if (absl::IsAlreadyExists(status)) health_.SetProblem("");
  return !absl::IsAborted(status);
}

void Controller::Advance() {
  table_.Advance(SteadyNow());
  for (const std::string& name : table_.lingering()) {
    auto pod = own_pods_.extract(name);
    if (pod.empty()) continue;
    facts_.other_pods.insert(std::move(pod));
    facts_changed_ = true;
  }
  PostHost();
  PostNews();
  health_.SetPods(table_.CountStates());
}

void Controller::PostHost() {
  std::string problem = LastingProblem(kProblemPatience);
  if (problem.empty()) problem = table_.WhyPaused(SteadyNow());
  if (!facts_changed_ && problem == posted_problem_) return;
  if (std::exchange(facts_changed_, false)) {
    view_ = std::make_shared<ClusterView>(DescribeCluster(settings_.pods, facts_));
  }
  v1::AttachRequest news;
  *news.mutable_host() = view_->host;
  if (!problem.empty()) news.mutable_host()->set_problem(problem);
  posted_problem_ = problem;
  reports_.Post(std::move(news));
}

void Controller::PostNews() {
  PodTable::News news = table_.TakeNews();
  for (const std::string& warning : news.warnings) LogWarning(warning);
  if (news.has_paused) PostHost();
  for (const std::string& id : news.forgotten) reports_.Forget(id);
  if (!news.reports.empty()) {
    v1::AttachRequest message;
    for (v1::AttemptReport& report : news.reports) *message.add_attempts() = std::move(report);
    reports_.Post(std::move(message));
  }
  if (table_.HasCall()) has_call_.Signal();
}

}  // namespace buildml::agent
