#include "agent/cluster/logic/pod_table.h"

#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "agent/cluster/logic/verdicts.h"
#include "agent/cluster/manifest/pod.h"
#include "common/api/terms.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using Json = nlohmann::json;
using Kind = PodCall::Kind;
using testing::Has;

constexpr char kId[] = "0123456789abcdef0123456789abcdef";

v1::Assignment Order() {
  v1::Assignment order;
  order.set_attempt_id(kId);
  order.set_execution_id(7);
  order.mutable_grant()->mutable_pod()->set_group("gpu");
  order.set_pod_credential("the-credential");
  return order;
}

Json Running() { return {{"running", Json::object()}}; }
Json Waiting(const char* reason, const char* message = "") {
  return {{"waiting", {{"reason", reason}, {"message", message}}}};
}
Json Ended(int code, const char* reason = "Error", const char* message = "") {
  return {{"terminated", {{"exitCode", code}, {"reason", reason}, {"message", message}}}};
}

// A Pod on the node "n1". `more` is merged into it.
Json Pod(const Json& agent, const Json& job, const char* more = "{}") {
  Json pod = {{"metadata", {{"name", PodName(kId)}, {"uid", "u1"}}},
              {"spec", {{"nodeName", "n1"}}}};
  MarkPod("pool", Order(), {}, pod);
  pod["status"]["containerStatuses"] = {{{"name", "agent"}, {"state", agent}},
                                        {{"name", "job"}, {"state", job}}};
  pod.merge_patch(Json::parse(more));
  return pod;
}

constexpr char kFailed[] = R"({"status": {"phase": "Failed"}})";
constexpr char kTerminating[] =
    R"({"metadata": {"deletionTimestamp": "t", "deletionGracePeriodSeconds": 20}})";

kube::ApiReply Refusal(int code, const char* reason, const char* message = "") {
  return {.code = code, .reason = reason, .message = message};
}

struct Rig {
  void Start() {
    v1::AttachResponse orders;
    *orders.add_start() = Order();
    table.OnOrders(orders, now);
  }
  void Stop() {
    v1::AttachResponse orders;
    orders.add_stop(kId);
    table.OnOrders(orders, now);
  }
  void Forget() {
    v1::AttachResponse orders;
    orders.add_forget(kId);
    table.OnOrders(orders, now);
  }
  bool See(const Json& pod, bool deleted = false) {
    return table.OnPod(ReadPodState(pod), deleted, now);
  }
  void Pass(absl::Duration time) { table.Advance(now += time); }

  // Takes the next call, which must be of this kind.
  PodCall Expect(Kind kind) {
    std::optional<PodCall> call = table.NextCall(now);
    REQUIRE(call);
    REQUIRE(call->kind == kind);
    return *call;
  }
  void Answer(const kube::ApiReply& reply = {.code = 200}) {
    table.OnAnswer(PodName(kId), {.reply = reply, .pod_uid = reply.ok() ? "u1" : ""}, now);
  }
  void Serve(Kind kind, const kube::ApiReply& reply = {.code = 200}) {
    Expect(kind);
    Answer(reply);
  }

  const v1::AttemptReport& Report() {
    for (const v1::AttemptReport& report : table.TakeNews().reports) last = report;
    return last;
  }
  bool HasEnded() { return Report().phase() == v1::ATTEMPT_PHASE_ENDED; }
  bool IsEmpty() const {
    return std::ranges::all_of(table.CountStates(),
                               [](const auto& count) { return count.second == 0; });
  }

  PodSettings settings;
  PodTable table{"pool", settings};
  absl::Time now = absl::UnixEpoch();
  v1::AttemptReport last;
};

TEST_CASE_METHOD(Rig,
                 "an order becomes a Pod and then its Secret, and forgetting deletes the Pod") {
  Start();
  Start();
  Serve(Kind::kCreatePod);
  CHECK(Report().phase() == v1::ATTEMPT_PHASE_ASSIGNED);
  CHECK(Expect(Kind::kCreateSecret).pod_uid == "u1");
  Answer();
  CHECK(Report().phase() == v1::ATTEMPT_PHASE_SETUP);
  CHECK(See(Pod(Running(), Running())));
  CHECK(Report().pod().node() == "n1");
  Pass(absl::Hours(100));
  CHECK(table.TakeNews().reports.empty());
  CHECK_FALSE(table.HasCall());

  Forget();
  Serve(Kind::kDeletePod);
  See(Pod(Ended(0), Ended(0), kTerminating), true);
  CHECK(table.TakeNews().reports.empty());
  CHECK(IsEmpty());
}

TEST_CASE_METHOD(Rig, "the next job gets the caches of a Pod that has ended by itself") {
  const bool is_stopped = GENERATE(false, true);
  settings.cache_volume = "caches";
  v1::AttachResponse orders;
  v1::Assignment& order = *orders.add_start() = Order();
  (*order.mutable_spec()->mutable_caches())["cc"] = "cc";
  table.OnOrders(orders, now);
  const CacheCopies first = Expect(Kind::kCreatePod).caches;
  // A silent Pod is stopped and forgotten in one message.
  const bool stops_with_forget = GENERATE(false, true);
  if (is_stopped && !stops_with_forget) Stop();
  if (is_stopped && stops_with_forget) orders.add_stop(kId);

  order.set_attempt_id(std::string(32, 'f'));
  orders.add_forget(kId);
  table.OnOrders(orders, now);
  CHECK((Expect(Kind::kCreatePod).caches == first) == !is_stopped);
}

TEST_CASE_METHOD(Rig, "a creation whose answer is lost is repeated, and the Pod is looked up") {
  Start();
  Serve(Kind::kCreatePod, {.message = "no answer"});
  CHECK_FALSE(table.HasCall());
  Pass(absl::Seconds(1));
  Serve(Kind::kCreatePod, Refusal(409, "AlreadyExists"));
  Serve(Kind::kGetPod);
  CHECK(Expect(Kind::kCreateSecret).pod_uid == "u1");
}

TEST_CASE_METHOD(Rig,
                 "a stop deletes a Pod that may exist, and needs no call for one that cannot") {
  Start();
  SECTION("before the call") { Stop(); }
  SECTION("during a call that is refused") {
    Expect(Kind::kCreatePod);
    Stop();
    CHECK_FALSE(HasEnded());
    Answer(Refusal(429, "TooManyRequests"));
  }
  SECTION("after a lost answer") {
    Serve(Kind::kCreatePod, Refusal(504, "Timeout"));
    Stop();
    CHECK_FALSE(HasEnded());
    Serve(Kind::kDeletePod, Refusal(404, "NotFound"));
  }
  CHECK(Report().outcome().failure() == v1::FAILURE_KIND_CANCELLED);
  CHECK(Report().pod().never_started());
  CHECK_FALSE(table.HasCall());
}

TEST_CASE_METHOD(Rig, "a list that lacks a Pod ends its attempt only if the API server agrees") {
  Start();
  Serve(Kind::kCreatePod);
  Serve(Kind::kCreateSecret);
  table.OnPodsListed({}, now);
  Serve(Kind::kGetPod);
  CHECK_FALSE(HasEnded());
  table.OnPodsListed({}, now);
  Serve(Kind::kGetPod, Refusal(404, ""));
  CHECK_FALSE(HasEnded());
  Pass(absl::Seconds(1));
  Serve(Kind::kGetPod, Refusal(404, "NotFound"));
  CHECK(Report().outcome().failure() == v1::FAILURE_KIND_AGENT_LOST);
}

TEST_CASE_METHOD(Rig, "a new controller asks for the order of a Pod that may lack its Secret") {
  See(Pod(Waiting("ContainerCreating"), Waiting("ContainerCreating")));
  CHECK(Report().phase() == v1::ATTEMPT_PHASE_ASSIGNED);
  CHECK(Report().execution_id() == 7);
  CHECK(Report().grant().pod().group() == "gpu");
  CHECK_FALSE(table.HasCall());
  Start();
  Serve(Kind::kCreateSecret, Refusal(409, "AlreadyExists"));
  CHECK(Report().phase() == v1::ATTEMPT_PHASE_SETUP);
  // The Secret that it found may have been an earlier Pod's.
  Pass(absl::Seconds(30));
  Serve(Kind::kCreateSecret);
  Pass(absl::Minutes(1));
  CHECK_FALSE(table.HasCall());
}

TEST_CASE_METHOD(Rig, "a Pod is known by its name and its agent") {
  CHECK_FALSE(See(Pod(Running(), Running(), R"({"metadata": {"name": "copy"}})")));
  CHECK_FALSE(See(
      Pod(Running(), Running(), R"({"metadata": {"labels": {"buildml.dev/agent": "other"}}})")));
  CHECK(IsEmpty());
  CHECK(See(Pod(Running(), Running())));
  CHECK(See(Pod(Running(), Running(), R"({"metadata": {"labels": null}})")));
  CHECK_FALSE(HasEnded());
  See(Pod(Running(), Running(), R"({"metadata": {"uid": "u2"}})"));
  CHECK(Report().outcome().failure() == v1::FAILURE_KIND_AGENT_LOST);
}

TEST_CASE_METHOD(Rig, "a refusal is a wait, unless it comes as the job's failure") {
  Start();
  for (const kube::ApiReply& reply :
       {Refusal(403, "Forbidden", "exceeded quota: builds, requested: pods=1"),
        Refusal(403, "Forbidden", "User \"x\" cannot create resource \"pods\""),
        Refusal(409, "Conflict", "Operation cannot be fulfilled on resourcequotas"),
        Refusal(401, "Unauthorized", "Unauthorized"),
        Refusal(500, "InternalError", "failed calling webhook")}) {
    CHECK_FALSE(OutcomeOfRefusal(reply));
    Serve(Kind::kCreatePod, reply);
    CHECK(Report().pod().wait() == v1::POD_WAIT_CREATION);
    CHECK(Report().pod().reason() == reply.message);
    Pass(absl::Seconds(10));
  }
  const kube::ApiReply refusal = Refusal(403, "Forbidden", "violates PodSecurity");
  Serve(Kind::kCreatePod, refusal);
  CHECK_FALSE(HasEnded());
  Pass(absl::Seconds(10));
  Expect(Kind::kCreatePod);
  table.OnAnswer(PodName(kId), {.reply = refusal, .failure = OutcomeOfRefusal(refusal)}, now);
  CHECK(Report().outcome().host_finding() == v1::HOST_FINDING_REFUSES_JOB);
  CHECK_THAT(Report().outcome().message(), Has("violates PodSecurity"));
  // One of the earlier calls may have made it.
  Forget();
  Expect(Kind::kDeletePod);
}

TEST_CASE_METHOD(Rig, "a Pod does not hold its node for ever while its Secret cannot be made") {
  Start();
  Serve(Kind::kCreatePod);
  Serve(Kind::kCreateSecret, Refusal(403, "Forbidden", "denied by a policy"));
  See(Pod(Waiting("ContainerCreating"), Waiting("ContainerCreating")));
  CHECK(Report().pod().wait() == v1::POD_WAIT_CONTAINERS);
  CHECK(Report().pod().reason() == "denied by a policy");
  Pass(absl::Seconds(1));
  Expect(Kind::kCreateSecret);
  table.OnAnswer(PodName(kId), {.failure = NodeFault(v1::FAILURE_KIND_REGISTRY, "no login")}, now);
  CHECK(Report().outcome().message() == "no login");
}

TEST_CASE("a Pod that the operator's settings keep from starting pauses the cluster") {
  const Json creating = Waiting("ContainerCreating");
  const auto unconfigured = [](const char* message) {
    return Pod(Running(), Waiting("CreateContainerConfigError", message));
  };
  const std::vector<std::pair<Json, bool>> cases = {
      {Pod(Waiting("ErrImagePull", "agent:1: not found"), Running()), true},
      {Pod(Waiting("ErrImagePull", "no such host"), Running()), true},
      {Pod(Waiting("InvalidImageName"), creating), true},
      {Pod(Ended(128, "StartError", "exec: \"buildagent-ml\": not found"), Running()), true},
      {Pod({}, {}, R"({"status": {"phase": "Failed", "initContainerStatuses":
          [{"name": "i", "state": {"terminated": {"exitCode": 1}}}]}})"),
       true},
      {unconfigured("configmap \"proxy\" not found"), true},
      {unconfigured("failed to prepare subPath for volumeMount \"models\""), false},
      {Pod(Running(), Waiting("ErrImagePull", "job:1: not found")), false},
      {Pod(Ended(143), creating), false}};
  for (const auto& [pod, pauses] : cases) {
    INFO(pod["status"].dump());
    Rig rig;
    rig.Start();
    rig.See(pod);
    if (!rig.HasEnded()) rig.Pass(absl::Minutes(10));
    REQUIRE(rig.HasEnded());
    CHECK(rig.table.WhyPaused(rig.now).empty() != pauses);
    CHECK((rig.Report().outcome().failure() == v1::FAILURE_KIND_AGENT_LOST) == pauses);
    if (!pauses) continue;
    CHECK(rig.Report().pod().never_started());
    rig.Expect(Kind::kDeletePod);
  }
}

TEST_CASE_METHOD(Rig,
                 "a cluster's pauses grow, until a Pod's start shows that one node is at fault") {
  const Json broken = Pod(Waiting("InvalidImageName"), Running());
  for (const int seconds : {30, 60, 120, 240, 480, 900, 900}) {
    CHECK(table.WhyPaused(now).empty());
    Start();
    See(broken);
    CHECK(table.TakeNews().has_paused);
    Forget();
    See(broken, true);
    Pass(absl::Seconds(seconds - 1));
    CHECK_THAT(table.WhyPaused(now), Has("InvalidImageName"));
    Pass(absl::Seconds(1));
  }

  Start();
  const std::string other(32, 'f');
  v1::AttachResponse orders;
  orders.add_start()->set_attempt_id(other);
  table.OnOrders(orders, now);
  Pass(absl::Seconds(1));
  Json started = Pod(Running(), Running());
  started["metadata"] = {{"name", PodName(other)}, {"uid", "u2"}};
  See(started);
  See(broken);
  CHECK(Report().outcome().failure() == v1::FAILURE_KIND_HOST_FAULT);
  CHECK(table.WhyPaused(now).empty());
}

TEST_CASE_METHOD(Rig, "an earlier controller's Pod says nothing of this one's settings") {
  See(Pod(Waiting("InvalidImageName"), Running()));
  CHECK(Report().outcome().failure() == v1::FAILURE_KIND_AGENT_LOST);
  CHECK(table.WhyPaused(now).empty());
}

TEST_CASE_METHOD(Rig, "a pending Pod's wait is passed on") {
  const auto wait_of = [this](const Json& pod) {
    See(pod);
    return EnumWord(Report().pod().wait()) + " " + Report().pod().reason();
  };
  CHECK(wait_of(Pod({}, {},
                    R"({"spec": {"nodeName": null, "schedulingGates": [{"name": "kueue"}]}})")) ==
        "admission SchedulingGated: kueue");
  CHECK(
      wait_of(Pod({}, {},
                  R"({"spec": {"nodeName": null}, "status": {"conditions": [{"type": "PodScheduled",
      "status": "False", "reason": "Unschedulable", "message": "0/1 nodes"}]}})")) ==
      "node Unschedulable: 0/1 nodes");
  CHECK(wait_of(Pod(Running(), Waiting("ContainerCreating"))) == "containers ContainerCreating");
  CHECK(wait_of(Pod(Running(), Waiting("ErrImagePull", "i/o timeout"))) ==
        "containers ErrImagePull: i/o timeout (container \"job\")");
  CHECK(wait_of(Pod(Running(), Running())) == " ");
}

TEST_CASE_METHOD(Rig, "nothing is ended while the Pod's agent can still report") {
  See(Pod(Running(), Ended(137, "OOMKilled")));
  Pass(absl::Minutes(29));
  CHECK(Report().pod().job_end() == "OOMKilled");
  CHECK_FALSE(HasEnded());
  Json evicted = Pod(Running(), Running(), kTerminating);
  evicted["status"]["conditions"] = {
      {{"type", "DisruptionTarget"}, {"status", "True"}, {"reason", "EvictionByEvictionAPI"}}};
  See(evicted);
  Pass(absl::Seconds(49));
  CHECK(Report().pod().disruption() == "EvictionByEvictionAPI");
  CHECK_FALSE(HasEnded());
}

TEST_CASE_METHOD(Rig, "the Pod's phase is awaited after its agent's end, but not for ever") {
  See(Pod(Ended(4), Running()));
  Pass(absl::Seconds(14));
  CHECK_FALSE(HasEnded());
  Pass(absl::Seconds(1));
  CHECK(HasEnded());
}

TEST_CASE_METHOD(Rig,
                 "a Pod that is stuck terminating is forced away only from a node that is lost") {
  table.OnNode("n1", true);
  See(Pod(Running(), Running(), kTerminating));
  Pass(absl::Seconds(51));
  CHECK(Report().outcome().failure() == v1::FAILURE_KIND_AGENT_LOST);
  CHECK_FALSE(Report().pod().never_started());
  Forget();
  CHECK_FALSE(table.HasCall());
  CHECK(table.lingering() == std::set<std::string>{PodName(kId)});
  CHECK(table.TakeNews().warnings.size() == 1);
  CHECK_FALSE(See(Pod(Running(), Running(), kTerminating)));

  table.OnNode("n1", false);
  Pass(absl::Seconds(1));
  Serve(Kind::kForceDeletePod);
  See(Pod(Running(), Running(), kTerminating), true);
  CHECK(table.lingering().empty());
  CHECK(IsEmpty());
}

TEST_CASE("each end of a Pod has its kind of failure") {
  const auto evicted = [](const char* message) {
    Json pod = Pod(Ended(4), Ended(143), kFailed);
    pod["status"].update({{"reason", "Evicted"}, {"message", message}});
    return pod;
  };
  const auto disrupted = [](const char* type, const char* reason) {
    Json pod = Pod(Ended(4), Ended(143), kFailed);
    pod["status"]["conditions"] = {{{"type", type}, {"status", "True"}, {"reason", reason}}};
    return pod;
  };
  const Json unknown = Ended(137, "ContainerStatusUnknown");
  const std::vector<std::pair<Json, std::string>> cases = {
      {Pod(Ended(4), Ended(137, "OOMKilled"), kFailed), "out_of_memory"},
      {Pod(Ended(137, "OOMKilled"), Ended(0), kFailed), "host_fault"},
      {Pod(Ended(139), Ended(0), kFailed), "host_fault"},
      {Pod(Ended(4), Ended(1), kFailed), "host_fault"},
      {Pod(Ended(3), Ended(0), kFailed), "agent_lost"},
      {Pod(Ended(255, "Unknown"), Ended(255, "Unknown"), kFailed), "agent_lost"},
      {evicted("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. "),
       "disk_limit"},
      {evicted("Usage of EmptyDir volume \"v\" exceeds the limit \"1Gi\". "), "disk_limit"},
      {evicted("The node was low on resource: memory. Container job was using 9Gi"),
       "out_of_memory"},
      {evicted("The node was low on resource: ephemeral-storage. "), "host_fault"},
      {evicted("The node was low on resource: memory. "), "agent_lost disrupted"},
      {disrupted("DisruptionTarget", "PreemptionByScheduler"), "agent_lost disrupted"},
      {disrupted("TerminationTarget", "StoppedByKueue"), "agent_lost disrupted"},
      {disrupted("DisruptionTarget", "DeletionByPodGC"), "agent_lost"},
      {Pod({}, {}, R"({"status": {"phase": "Failed", "reason": "OutOfcpu"}})"),
       "agent_lost unstarted"},
      {Pod(unknown, unknown, kFailed), "agent_lost unstarted"},
      {Pod(Ended(4), Ended(0), R"({"status": {"phase": "Failed", "reason": "DeadlineExceeded"}})"),
       "time_limit"},
      {Pod({}, {}, R"({"status": {"phase": "Failed", "initContainerStatuses":
          [{"name": "i", "state": {"terminated": {"exitCode": 1}}}]}})"),
       "agent_lost unstarted"}};
  for (const auto& [pod, expected] : cases) {
    Rig rig;
    rig.See(pod);
    const v1::AttemptReport& report = rig.Report();
    INFO(report.outcome().message());
    CHECK(EnumWord(report.outcome().failure()) +
              (report.pod().disruption().empty() ? "" : " disrupted") +
              (report.pod().never_started() ? " unstarted" : "") ==
          expected);
  }
}

TEST_CASE("a container that cannot start ends its attempt when waiting is of no more use") {
  const std::vector<std::tuple<Json, int, v1::FailureKind>> cases = {
      {Waiting("InvalidImageName"), 0, v1::FAILURE_KIND_SETUP},
      {Waiting("CreateContainerConfigError", "has runAsNonRoot and image will run as root"), 0,
       v1::FAILURE_KIND_SETUP},
      {Ended(128, "StartError", "exec: \"/bin/sh\": no such file"), 0, v1::FAILURE_KIND_SETUP},
      {Ended(128, "StartError", "nvidia-container-cli: initialization error"), 0,
       v1::FAILURE_KIND_HOST_FAULT},
      {Ended(126), 0, v1::FAILURE_KIND_HOST_FAULT},
      {Waiting("ErrImagePull", "a/b:c: not found"), 20, v1::FAILURE_KIND_SETUP},
      {Waiting("CreateContainerError"), 120, v1::FAILURE_KIND_HOST_FAULT},
      {Waiting("ErrImagePull", "429 Too Many Requests"), 600, v1::FAILURE_KIND_HOST_FAULT},
      {Ended(137, "OOMKilled"), 1800, v1::FAILURE_KIND_OUT_OF_MEMORY}};
  for (const auto& [job, seconds, kind] : cases) {
    INFO(job.dump());
    Rig rig;
    rig.See(Pod(Running(), job));
    if (job.dump().find("ErrImagePull") != std::string::npos)
      rig.See(Pod(Running(), Waiting("ImagePullBackOff")));
    if (seconds > 0) {
      rig.Pass(absl::Seconds(seconds - 1));
      CHECK_FALSE(rig.HasEnded());
      rig.Pass(absl::Seconds(1));
    }
    CHECK(rig.Report().outcome().failure() == kind);
  }
}

TEST_CASE("a login is in the Pod's Secret alone, which the Pod owns") {
  v1::Assignment order = Order();
  v1::RegistryLogin& login = *order.add_logins();
  login.set_prefix("registry.example/team");
  login.set_username("robot");
  login.set_password("the-password");
  Json pod = Json::parse(R"({"spec": {"imagePullSecrets": [{"name": "operator"}]}})");
  MarkPod("pool", order, {"settings", "owner-uid"}, pod);
  CHECK(pod["spec"]["imagePullSecrets"][1]["name"] == PodName(kId));
  CHECK(pod["metadata"]["ownerReferences"][0]["uid"] == "owner-uid");
  CHECK_THAT(pod.dump(), !Has("the-"));

  Json secret = MakePodSecret("pool", order, "u1");
  CHECK(secret["metadata"]["ownerReferences"][0]["uid"] == "u1");
  CHECK(secret["data"]["token"] == absl::Base64Escape("the-credential"));
  std::string config;
  REQUIRE(absl::Base64Unescape(secret["data"][".dockerconfigjson"].get<std::string>(), &config));
  CHECK(Json::parse(config)["auths"]["registry.example"]["auth"] ==
        absl::Base64Escape("robot:the-password"));
  CHECK(MakePodSecret("pool", Order(), "u1")["data"].size() == 1);
}

}  // namespace
}  // namespace buildml::agent
