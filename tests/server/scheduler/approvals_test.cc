#include "common/api/approvals.h"

#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

std::shared_ptr<ApprovalRequest> Asking(absl::Duration timeout = absl::InfiniteDuration(),
                                        const std::vector<std::string>& by = {}) {
  auto request = std::make_shared<ApprovalRequest>();
  v1::ApprovalRule& rule = *request->approval.add_rules();
  rule.set_source("the pipeline");
  rule.mutable_approvers()->Assign(by.begin(), by.end());
  request->timeout = timeout;
  request->subject = "first";
  return request;
}

class ApprovalRig : public Rig {
 public:
  absl::Status Decide(RunId run, const std::vector<int>& jobs, bool approves = true,
                      const std::string& actor = "alice") {
    const auto decided = scheduler().Decide(run, jobs, {approves, actor, "why not"}, now());
    Settle();
    return decided.status();
  }
};

TEST_CASE_METHOD(ApprovalRig, "A job that waits for approval holds no host and asks for none") {
  AddHost("h");
  const RunId run = Submit({{.name = "deploy", .approval = Asking()}, {.name = "other"}});
  CHECK(Running() == "other@h");
  Finish("other");
  Wait(absl::Hours(100));
  CHECK(Running().empty());
  CHECK(scheduler().ListDemand().empty());
  CHECK(RunOf(run).counts().awaiting_approval() == 1);
  CHECK_THAT(JobOf(run, "deploy").reason(), Has("waiting for approval"));
  Ok(Decide(run, {0, 1}));
  CHECK(RunOf(run).counts().awaiting_approval() == 0);
  CHECK(FromProto(JobOf(run, "deploy").queue_time()) == now());
  CHECK_THAT(ErrorOf(Decide(run, {0}, false)), Has("it was approved by alice"));
  Finish("deploy");
  CHECK(State(run) == "succeeded");
}

TEST_CASE_METHOD(ApprovalRig, "A job neither takes a result nor joins a build without approval") {
  AddHost("h");
  Submit({{.name = "first", .key = "k"}});
  const RunId run = Submit({{.name = "second", .key = "k", .approval = Asking()}});
  CHECK(JobOf(run, "second").execution_id() == 0);
  Finish("first");
  const RunId later = Submit({{.name = "third", .key = "k", .approval = Asking()}});
  CHECK(AwaitsApproval(JobOf(run, "second")));
  CHECK(AwaitsApproval(JobOf(later, "third")));
  Ok(Decide(later, {0}));
  CHECK(JobOf(later, "third").cached());
  CHECK(AwaitsApproval(JobOf(run, "second")));
}

TEST_CASE_METHOD(ApprovalRig, "The time limit rejects, and a restart does not move it") {
  const RunId run = Submit({{.name = "gate", .answer = Prepared::Gate{*Asking(absl::Hours(2))}},
                            {.name = "deploy", .needs = {"gate"}}});
  Wait(absl::Hours(1));
  Restart();
  Wait(absl::Hours(1) - absl::Seconds(1));
  CHECK(States(run) == "queued waiting");
  Wait(absl::Seconds(1));
  CHECK(States(run) == "failed skipped");
  CHECK(JobOf(run, "gate").failure() == v1::FAILURE_KIND_REJECTED);
  CHECK(JobOf(run, "gate").approval().state() == v1::APPROVAL_STATE_TIMED_OUT);
  CHECK_THAT(ErrorOf(Decide(run, {0})), Has("has ended"));
}

TEST_CASE_METHOD(ApprovalRig,
                 "An approval at the deadline is too late, though no timer has fired") {
  const RunId run = Submit({{.name = "deploy", .approval = Asking(absl::Hours(1))}});
  const auto late = scheduler().Decide(run, {0}, {true, "alice"}, now() + absl::Hours(1));
  CHECK_THAT(ErrorOf(late.status()), Has("timed out"));
}

TEST_CASE_METHOD(ApprovalRig, "Nothing is decided unless the token may decide on every job") {
  const RunId run = Submit({{.name = "a", .approval = Asking()},
                            {.name = "b", .approval = Asking(absl::Hours(1), {"bob", "eve"})}});
  CHECK_THAT(ErrorOf(Decide(run, {0, 1})), Has("only bob or eve may decide on b"));
  CHECK(absl::IsPermissionDenied(Decide(run, {1}, false)));
  CHECK(RunOf(run).counts().awaiting_approval() == 2);
}

TEST_CASE_METHOD(ApprovalRig, "allow_failure does not let a run get past a rejection") {
  AddHost("h");
  const RunId run =
      Submit({{.name = "gate", .allow_failure = true, .answer = Prepared::Gate{*Asking()}},
              {.name = "deploy", .needs = {"gate"}}});
  Ok(Decide(run, {0}, false));
  CHECK(States(run) == "failed skipped");
  CHECK(JobOf(run, "gate").reason() == "rejected by alice: why not");
  CHECK(State(run) == "succeeded");
}

TEST_CASE_METHOD(ApprovalRig, "Cells under fail_fast are rejected together") {
  const RunId run = Submit(Copies(2, {.name = "a", .fail_fast = true, .approval = Asking()}));
  Ok(Decide(run, {0, 1}, false));
  CHECK(State(run) == "failed");
  CHECK(JobOf(run, "a1").approval().state() == v1::APPROVAL_STATE_REJECTED);
}

TEST_CASE_METHOD(ApprovalRig, "An approval is for one subject and one try") {
  AddHost("h");
  const std::shared_ptr<ApprovalRequest> request = Asking();
  const RunId run = Submit({{.name = "deploy", .approval = request}});
  request->subject = "second";
  Ok(Decide(run, {0}));
  CHECK(Running().empty());
  CHECK_THAT(JobOf(run, "deploy").reason(), Has("it has changed since it was approved"));
  Ok(Decide(run, {0}));
  Finish("deploy", v1::FAILURE_KIND_SCRIPT);
  Ok(Retry(run));
  CHECK(AwaitsApproval(JobOf(run, "deploy")));
  CHECK(Running().empty());
}

TEST_CASE_METHOD(ApprovalRig, "A cancel withdraws the question, and its deadline with it") {
  const RunId run = Submit({{.name = "deploy", .approval = Asking(absl::Hours(2))}});
  Wait(absl::Hours(1));
  Cancel(run);
  CHECK_FALSE(JobOf(run, "deploy").has_approval());
  CHECK(RunOf(run).counts().awaiting_approval() == 0);
  Ok(Retry(run));
  Wait(absl::Minutes(119));
  CHECK(AwaitsApproval(JobOf(run, "deploy")));
}

TEST_CASE_METHOD(ApprovalRig, "A job that waits for approval holds no turn, and asks only once") {
  AddHost("h", {.cpus = 2});
  const std::shared_ptr<ApprovalRequest> request = Asking();
  const RunId run = Submit({{.name = "deploy", .group = "site", .approval = request}});
  Submit({{.name = "first", .group = "site"}});
  Ok(Decide(run, {0}));
  Submit({{.name = "last", .group = "site"}});
  Restart();
  AttachAll();
  CHECK(Running() == "first@h");
  const bool changes = GENERATE(false, true);
  if (changes) request->subject = "second";
  Finish("first");
  CHECK(Running() == (changes ? "last@h" : "deploy@h"));
}

TEST_CASE_METHOD(ApprovalRig, "A release group goes out only once all its jobs are approved") {
  const auto jobs = Copies(2, {.name = "publish", .release_group = "g", .approval = Asking()});
  const RunId run = Submit(jobs);
  Ok(Decide(run, {0}));
  Restart();
  CHECK(publishing.empty());
  SECTION("approved") {
    Ok(Decide(run, {0, 1}));
    FinishPublishing();
    CHECK(State(run) == "succeeded");
  }
  SECTION("rejected") {
    Ok(Decide(run, {1}, false));
    CHECK(States(run) == "skipped failed");
    CHECK(publishing.empty());
  }
}

}  // namespace
}  // namespace buildml::server
