// An attempt in a cluster, between its Pod's stream and its controller's.

#include "common/base/status.h"
#include "server/scheduler/pod_names.h"
#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

// A cluster named "k8s" with one job in it. The rig plays a Pod as an agent with a stream's name.
struct PodRig : Rig {
  explicit PodRig(const JobDef& job = {.name = "a"}) {
    FakeAgent& controller = agents["k8s"];
    controller.host.set_engine("kubernetes");
    v1::NodeGroup& group = *controller.host.mutable_cluster()->add_groups();
    group.set_name("cpu");
    group.set_arch("x86_64");
    group.set_millicpus(1000);
    group.set_memory_bytes(GiB(64).count());
    group.set_disk_bytes(GiB(100).count());
    v1::Node& node = *group.add_nodes();
    node.set_name("n1");
    node.mutable_room()->set_millicpus(group.millicpus());
    node.mutable_room()->set_memory_bytes(group.memory_bytes());
    node.mutable_room()->set_disk_bytes(group.disk_bytes());
    Attach("k8s");
    run = Submit({job});
    first = Latest().id();
  }

  const v1::Attempt& Latest() const { return *ExecutionOf(run, "a").attempts().rbegin(); }
  const v1::Attempt& First() const { return ExecutionOf(run, "a").attempts(0); }
  FakeAgent& Controller() { return agents.at("k8s"); }
  std::string stream() const { return PodStreamName("k8s", first); }
  FakeAgent& Pod() { return agents[stream()]; }

  v1::AttemptReport ReportIn(v1::AttemptPhase phase) const {
    v1::AttemptReport report;
    report.set_attempt_id(first);
    report.set_execution_id(ExecutionOf(run, "a").id());
    report.set_phase(phase);
    *report.mutable_grant() = First().grant();
    return report;
  }

  absl::Status AttachPod(const std::string& instance = "pod") {
    Pod().instance = instance;
    v1::AttachRequest hello = HelloOf(stream());
    hello.clear_host();
    if (hello.attempts().empty()) *hello.add_attempts() = ReportIn(v1::ATTEMPT_PHASE_UNSPECIFIED);
    RETURN_IF_ERROR(scheduler().OnAttach(hello, now()));
    Pod().connected = true;
    Settle();
    return absl::OkStatus();
  }

  void Report(const std::string& from, const v1::AttemptReport& report) {
    v1::AttachRequest message;
    *message.add_attempts() = report;
    Send(from, message);
  }

  void ControllerSays(v1::PodWait wait) {
    v1::AttemptReport report = ReportIn(v1::ATTEMPT_PHASE_SETUP);
    report.mutable_pod()->set_node("n1");
    report.mutable_pod()->set_wait(wait);
    Report("k8s", report);
  }

  void End(const std::string& from, v1::FailureKind failure = v1::FAILURE_KIND_UNSPECIFIED) {
    Finish(from, first, Failure(failure, ""));
  }

  void PassLease() { Wait(SchedulerSettings().agent_lease + absl::Seconds(1)); }

  RunId run{};
  // The id of the job's first attempt.
  std::string first;
};

TEST_CASE("a Pod gets its order, and its result has both sides forget the attempt") {
  PodRig rig;
  Ok(rig.AttachPod());
  CHECK(rig.Pod().attempts.at(rig.first).assignment.spec().script() == "a");
  rig.End(rig.stream());
  CHECK(rig.State(rig.run) == "succeeded");
  CHECK(rig.Pod().attempts.empty());
  CHECK(rig.Controller().attempts.empty());
}

TEST_CASE("a connected Pod outlasts its controller's lease, and its result counts meanwhile") {
  PodRig rig;
  Ok(rig.AttachPod());
  rig.Detach("k8s");
  rig.PassLease();
  rig.PassLease();
  CHECK_FALSE(rig.First().has_outcome());
  rig.End(rig.stream());
  CHECK(rig.State(rig.run) == "succeeded");
  rig.Attach("k8s");
  CHECK(rig.Controller().attempts.empty());
}

TEST_CASE("an attempt whose Pod never attached is lost with its controller, and can come back") {
  PodRig rig;
  rig.Detach("k8s");
  rig.PassLease();
  CHECK(rig.First().outcome().failure() == v1::FAILURE_KIND_AGENT_LOST);
  Ok(rig.AttachPod());
  rig.End(rig.stream());
  CHECK(rig.State(rig.run) == "succeeded");
}

TEST_CASE("a Pod that falls silent is lost after a lease, whatever Kubernetes says") {
  PodRig rig;
  Ok(rig.AttachPod());
  rig.Detach(rig.stream());
  rig.Wait(SchedulerSettings().agent_lease - absl::Seconds(1));
  rig.ControllerSays(v1::POD_WAIT_UNSPECIFIED);
  CHECK_FALSE(rig.First().has_outcome());
  rig.Wait(absl::Seconds(2));
  CHECK_THAT(rig.First().outcome().message(), Has("the Pod was silent"));
  CHECK_FALSE(rig.Controller().attempts.contains(rig.first));
  CHECK(rig.Latest().number() == 2);

  rig.Pod().attempts.at(rig.first).outcome.emplace();
  Ok(rig.AttachPod());
  CHECK(rig.Pod().attempts.empty());
  CHECK(rig.State(rig.run) == "running");
}

TEST_CASE("a Pod that runs but never calls is lost, and one that waits for its image is not") {
  PodRig rig;
  rig.ControllerSays(v1::POD_WAIT_UNSPECIFIED);
  rig.ControllerSays(v1::POD_WAIT_CONTAINERS);
  rig.PassLease();
  CHECK_FALSE(rig.First().has_outcome());
  rig.ControllerSays(v1::POD_WAIT_UNSPECIFIED);
  rig.PassLease();
  CHECK_THAT(rig.First().outcome().message(), Has("did not call the server"));
}

TEST_CASE("a cluster that was cut off goes on with its Pod, whichever side is back first") {
  for (const bool controller_first : {false, true}) {
    PodRig rig;
    Ok(rig.AttachPod());
    rig.Detach("k8s");
    rig.Detach(rig.stream());
    rig.PassLease();
    CHECK(rig.First().outcome().failure() == v1::FAILURE_KIND_AGENT_LOST);
    if (controller_first) rig.Attach("k8s");
    Ok(rig.AttachPod());
    if (!controller_first) rig.Attach("k8s");
    rig.PassLease();
    rig.End(rig.stream());
    CHECK(rig.State(rig.run) == "succeeded");
    CHECK(rig.Latest().number() == 1);
  }
}

TEST_CASE("only the first Pod has the attempt, through a restart too") {
  PodRig rig;
  Ok(rig.AttachPod());
  CHECK(absl::IsAlreadyExists(rig.AttachPod("copy")));
  rig.Restart();
  CHECK(absl::IsAlreadyExists(rig.AttachPod("copy")));
  // The first is sent the order again if it says that it lacks it.
  rig.Pod().attempts.clear();
  Ok(rig.AttachPod());
  CHECK(rig.Pod().attempts.size() == 1);
  rig.PassLease();
  CHECK_FALSE(rig.First().has_outcome());
}

TEST_CASE("a restart gives a Pod one lease to come back") {
  PodRig rig;
  Ok(rig.AttachPod());
  rig.Restart();
  rig.Attach("k8s");
  rig.PassLease();
  CHECK_THAT(rig.First().outcome().message(), Has("the Pod was silent"));
}

TEST_CASE("a cancel stops the Pod, and does not have the controller delete it") {
  for (const bool controller_is_away : {false, true}) {
    PodRig rig;
    Ok(rig.AttachPod());
    if (controller_is_away) rig.Detach("k8s");
    rig.Cancel(rig.run);
    CHECK(rig.Pod().attempts.at(rig.first).told_to_stop);
    CHECK_FALSE(rig.First().has_outcome());

    rig.Restart();
    rig.Pod().attempts.at(rig.first).told_to_stop = false;
    rig.Attach("k8s");
    CHECK_FALSE(rig.Controller().attempts.at(rig.first).told_to_stop);
    Ok(rig.AttachPod());
    CHECK(rig.Pod().attempts.at(rig.first).told_to_stop);
    rig.End(rig.stream(), v1::FAILURE_KIND_CANCELLED);
    CHECK(rig.State(rig.run) == "cancelled");
    CHECK(rig.Controller().attempts.empty());
  }
}

TEST_CASE("a Pod that attaches after a cancel gets no order") {
  PodRig rig;
  rig.Cancel(rig.run);
  CHECK(rig.Controller().attempts.at(rig.first).told_to_stop);
  Ok(rig.AttachPod());
  CHECK(rig.Pod().attempts.empty());
  CHECK(rig.State(rig.run) == "cancelled");
}

TEST_CASE("a controller cannot make an attempt succeed") {
  PodRig rig;
  rig.End("k8s");
  CHECK(rig.First().outcome().failure() == v1::FAILURE_KIND_AGENT_LOST);
  CHECK(rig.State(rig.run) == "running");
}

TEST_CASE("the controller's word that a Pod is lost waits for the Pod's stream to end") {
  PodRig rig;
  Ok(rig.AttachPod());
  rig.End("k8s", v1::FAILURE_KIND_AGENT_LOST);
  CHECK_FALSE(rig.First().has_outcome());
  SECTION("and the Pod's own result comes first") {
    rig.End(rig.stream());
    CHECK(rig.State(rig.run) == "succeeded");
  }
  SECTION("and the stream ends") {
    rig.Detach(rig.stream());
    CHECK(rig.First().outcome().failure() == v1::FAILURE_KIND_AGENT_LOST);
  }
  CHECK_FALSE(rig.Controller().attempts.contains(rig.first));
}

TEST_CASE("a Pod whose attempt is handed back is stopped, and frees its room however it goes") {
  PodRig rig({.name = "a", .repeatable = true});
  Ok(rig.AttachPod());
  v1::AttemptReport drained = rig.ReportIn(v1::ATTEMPT_PHASE_ENDED);
  *drained.mutable_outcome() = Failure(v1::FAILURE_KIND_AGENT_LOST, "evicted");
  drained.mutable_pod()->set_disruption("a drain");
  rig.Report("k8s", drained);
  CHECK(rig.First().outcome().failure() == v1::FAILURE_KIND_HANDED_BACK);
  CHECK_THAT(rig.Pod().attempts.at(rig.first).stop_reason, Has("a drain"));
  SECTION("it reports") { rig.End(rig.stream(), v1::FAILURE_KIND_CANCELLED); }
  SECTION("its stream ends") { rig.Detach(rig.stream()); }
  SECTION("it opens a new stream") { Ok(rig.AttachPod()); }
  SECTION("it does not stop") {
    rig.PassLease();
    CHECK(rig.Pod().attempts.empty());
  }
  CHECK_FALSE(rig.Controller().attempts.contains(rig.first));
  CHECK(rig.Latest().number() == 2);
}

TEST_CASE("a Pod that a new controller does not know frees its room when its stream ends") {
  const bool is_drained = GENERATE(false, true);
  PodRig rig({.name = "a", .repeatable = true});
  Ok(rig.AttachPod());
  if (is_drained) {
    v1::AttemptReport drained = rig.ReportIn(v1::ATTEMPT_PHASE_SETUP);
    drained.mutable_pod()->set_disruption("a drain");
    rig.Report("k8s", drained);
  }
  rig.Detach("k8s");
  rig.Controller().attempts.clear();
  rig.Attach("k8s");
  CHECK(rig.First().has_outcome() == is_drained);
  rig.Detach(rig.stream());
  CHECK_FALSE(rig.scheduler().fleet().agents().at("k8s").allocations.contains(rig.first));
  CHECK(rig.Latest().number() == 2);
}

TEST_CASE("a Pod counts as never started only if its job had not started when its stream ended") {
  const bool starts = GENERATE(false, true);
  PodRig rig;
  rig.Pod().deaf = true;
  Ok(rig.AttachPod());
  v1::AttemptReport gone = rig.ReportIn(v1::ATTEMPT_PHASE_ENDED);
  *gone.mutable_outcome() = Failure(v1::FAILURE_KIND_AGENT_LOST, "deleted");
  gone.mutable_pod()->set_never_started(true);
  rig.Report("k8s", gone);
  if (starts) rig.Report(rig.stream(), rig.ReportIn(v1::ATTEMPT_PHASE_RUNNING));
  rig.Detach(rig.stream());
  CHECK(rig.First().outcome().failure() ==
        (starts ? v1::FAILURE_KIND_AGENT_LOST : v1::FAILURE_KIND_HANDED_BACK));
}

TEST_CASE("a cancel reaches a Pod that comes back while it uploads") {
  PodRig rig;
  Ok(rig.AttachPod());
  rig.Report(rig.stream(), rig.ReportIn(v1::ATTEMPT_PHASE_UPLOADING));
  rig.Detach(rig.stream());
  rig.Cancel(rig.run);
  Ok(rig.AttachPod());
  CHECK(rig.Pod().attempts.at(rig.first).told_to_stop);
}

TEST_CASE("the controller is told to stop a silent Pod, which may still hold its caches") {
  PodRig rig;
  Ok(rig.AttachPod());
  rig.Detach(rig.stream());
  const absl::Duration step = SchedulerSettings().agent_lease / 4;
  for (int steps = 1; steps <= 5; ++steps) rig.scheduler().Advance(rig.now() + step * steps);
  const Changes changes = rig.scheduler().TakeChanges();
  REQUIRE(changes.orders.at("k8s").stop_size() == 1);
  CHECK(changes.orders.at("k8s").stop(0) == rig.first);
  CHECK(changes.orders.at("k8s").forget(0) == rig.first);
}

TEST_CASE("a Pod is cut off at once when the controller finds that its job cannot start") {
  PodRig rig;
  Ok(rig.AttachPod());
  rig.End("k8s", v1::FAILURE_KIND_SETUP);
  CHECK(rig.State(rig.run) == "failed");
  CHECK(rig.Pod().attempts.empty());
}

TEST_CASE("a hold is the Pod's to report and to end") {
  PodRig rig;
  Ok(rig.AttachPod());
  v1::AttemptReport held = rig.ReportIn(v1::ATTEMPT_PHASE_RUNNING);
  *held.mutable_hold_time_left() = ToProto(absl::Hours(1));
  rig.Report(rig.stream(), held);
  rig.ControllerSays(v1::POD_WAIT_UNSPECIFIED);
  CHECK(rig.First().has_hold_end_time());

  rig.Detach("k8s");
  v1::AttachResponse resume;
  resume.add_end_hold(rig.first);
  Ok(rig.scheduler().Tell("k8s", resume));
  CHECK(rig.scheduler().TakeChanges().orders.at(rig.stream()).end_hold(0) == rig.first);
  rig.Detach(rig.stream());
  CHECK_THAT(ErrorOf(rig.scheduler().Tell("k8s", resume)), Has("Pod is not connected"));
}

TEST_CASE("a Pod is told that its job's container has ended") {
  PodRig rig;
  Ok(rig.AttachPod());
  rig.batching = true;
  v1::AttemptReport report = rig.ReportIn(v1::ATTEMPT_PHASE_SETUP);
  report.mutable_pod()->set_job_end("OOMKilled");
  rig.Report("k8s", report);
  CHECK(rig.scheduler().TakeChanges().orders.at(rig.stream()).pod().job_end() == "OOMKilled");
}

TEST_CASE("a controller that has yet to make a Pod is sent its order again") {
  PodRig rig;
  rig.Detach("k8s");
  rig.Controller().attempts.at(rig.first).phase = v1::ATTEMPT_PHASE_ASSIGNED;
  rig.batching = true;
  rig.Attach("k8s");
  CHECK(rig.scheduler().TakeChanges().orders.at("k8s").start(0).attempt_id() == rig.first);
}

TEST_CASE("a controller cannot come back as a host") {
  PodRig rig;
  rig.Detach("k8s");
  v1::AttachRequest hello = rig.HelloOf("k8s");
  hello.mutable_host()->clear_cluster();
  CHECK_THAT(ErrorOf(rig.scheduler().OnAttach(hello, rig.now())), Has("has joined as a cluster"));
}

}  // namespace
}  // namespace buildml::server
