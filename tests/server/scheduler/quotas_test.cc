// Shares, caps and the quota of queued jobs.

#include "absl/strings/str_cat.h"
#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

OwnerId RepoOwner(const std::string& name) { return {v1::OWNER_KIND_REPOSITORY, name}; }
OwnerId TokenOwner(const std::string& name) { return {v1::OWNER_KIND_TOKEN, name}; }

// Limits with one field set.
v1::QuotaLimits OneLimit(const std::string& field, int64_t value) {
  v1::QuotaLimits limits;
  v1::QuotaLimits::GetReflection()->SetInt64(
      &limits, v1::QuotaLimits::descriptor()->FindFieldByName(field), value);
  return limits;
}

absl::Status CheckRun(Rig& rig, const RunDef& run, int jobs) {
  records::RunRecord record;
  record.set_quota_token(run.token);
  record.set_cancel_in_progress(run.cancel_in_progress);
  record.mutable_run()->set_repository(run.repository);
  record.mutable_run()->set_scope(run.scope);
  record.mutable_run()->set_concurrency_group(run.group);
  return rig.scheduler().CheckQuotas(record, jobs);
}

TEST_CASE_METHOD(Rig, "An owner borrows idle room, and gets none back while another wants it") {
  const bool is_token = GENERATE(false, true);
  SetQuota(is_token ? TokenOwner("t") : RepoOwner("a"), OneLimit("millicpus", 1000));
  AddHost("h", {.cpus = 3});
  const RunId greedy =
      Submit(Copies(5, {.name = "a", .priority = 9}), {.repository = "a", .token = "t"});
  CHECK(Running() == "a0@h a1@h a2@h");
  Submit(Copies(3, {"b"}), {.repository = "b"});
  CHECK_THAT(Explain(greedy, "a3").quota(), Has("3 CPUs in use") && Has("the share of 1 CPU"));
  CHECK(Explain(greedy, "a3").position() == 4);
  Finish("a0");
  Finish("a1");
  CHECK(Running() == "a2@h b0@h b1@h");
  // Within its share, its priority counts again.
  Finish("a2");
  CHECK(Running() == "a3@h b0@h b1@h");
  Finish("b0");
  Finish("b1");
  CHECK(Running() == "a3@h a4@h b2@h");
}

TEST_CASE_METHOD(Rig,
                 "A cap holds on an idle fleet, through a restart, and only for its resource") {
  SetQuota(RepoOwner("repo"), OneLimit("max_accelerators", 2));
  AddHost("h", {.cpus = 16, .gpus = 8});
  const RunId run = Submit(Copies(3, {.name = "g", .gpus = 1}));
  Submit({{"plain"}});
  Restart();
  AttachAll();
  CHECK(Running() == "g0@h g1@h plain@h");
  const v1::QueueExplanation why = Explain(run, "g2");
  CHECK_THAT(why.quota(), Has("the repository repo would pass the cap of 2 accelerators"));
  CHECK(why.hosts(0).reason() == "it has room, but the job waits for its quota");
  CHECK(!why.has_estimated_start_time());
  CHECK_THAT(JobOf(run, "g2").reason(), Has("quota"));
  CHECK(scheduler().CountHeldBuilds().at(RepoOwner("repo")).capped == 1);
  SECTION("until one ends") { Finish("g0"); }
  SECTION("until it is lifted") { SetQuota(RepoOwner("repo"), {}); }
  CHECK_THAT(Running(), Has("g2@h"));
}

TEST_CASE_METHOD(Rig, "A job larger than a cap fails at once, and one larger than a share runs") {
  AddHost("h", {.cpus = 4});
  SetQuota(RepoOwner("repo"), OneLimit("millicpus", 1000));
  Submit({{.name = "first", .cpus = 4}}, {.repository = "b"});
  Submit({{.name = "other", .cpus = 4}}, {.repository = "b"});
  const RunId run = Submit({{.name = "large", .cpus = 4, .priority = 1}}, {.token = "t"});
  SECTION("share") {
    Finish("first");
    CHECK(Running() == "large@h");
  }
  SECTION("cap") {
    SetQuota(TokenOwner(""), OneLimit("max_millicpus", 3999));
    const RunId later = Submit({{.name = "large", .cpus = 4}}, {.token = "t"});
    for (const RunId refused : {run, later}) {
      CHECK(State(refused) == "failed");
      CHECK_THAT(JobOf(refused, "large").reason(), Has("quota set token t --max-cpus"));
    }
  }
}

TEST_CASE_METHOD(Rig, "Small jobs do not keep their owner's large one out of its cap") {
  SetQuota(RepoOwner("repo"), OneLimit("max_millicpus", 2000));
  AddHost("h", {.cpus = 8});
  Submit({{"first"}});
  Submit({{.name = "large", .cpus = 2, .priority = 1}});
  const RunId small = Submit(Copies(3, {"small"}));
  CHECK(Running() == "first@h");
  CHECK_THAT(Explain(small, "small0").quota(), Has("an earlier, larger job"));
  Finish("first");
  CHECK(Running() == "large@h");
}

TEST_CASE_METHOD(Rig, "A token at its cap hides no other job of its scope") {
  SetQuota(TokenOwner("t"), OneLimit("max_millicpus", 1500));
  AddHost("h", {.cpus = 8});
  std::vector<JobDef> jobs = Copies(60, {.name = "t", .priority = 1});
  for (int index = 0; index < 60; ++index) jobs[index].disk_gib = index % 30;
  for (int index = 0; index < 60; ++index) jobs[index].memory_gib = index / 30;
  Submit(jobs, {.token = "t"});
  Submit({{"push"}});
  CHECK(Running() == "push@h t0@h");
}

TEST_CASE_METHOD(Rig, "A build that another run shares is not held up by the first one's token") {
  SetQuota(TokenOwner("t"), OneLimit("max_millicpus", 1000));
  AddHost("h", {.cpus = 4});
  Submit({{"first"}, {.name = "build", .key = "k"}}, {.token = "t"});
  Submit({{.name = "build", .key = "k"}}, {.scope = "fork:refs/pull/1/head"});
  CHECK(Running() == "first@h");
  Submit({{.name = "build", .key = "k"}});
  CHECK(Running() == "build@h first@h");
  const auto& accounts = scheduler().quotas().accounts();
  CHECK(accounts.at(TokenOwner("t")).used[kComputeCpus] == 1000);
  CHECK(accounts.at(RepoOwner("repo")).used[kComputeCpus] == 2000);
  Finish("first");
  Finish("build");
  CHECK(accounts.empty());
}

TEST_CASE_METHOD(Rig,
                 "A job under a cap of CPUs gets no helper, and a capped job keeps none away") {
  SetQuota(RepoOwner("a"), OneLimit("max_millicpus", 1000));
  for (const char* host : {"h1", "h2", "h3"}) AddHost(host);
  Submit(Copies(2, {.name = "a", .hosts = 2}), {.repository = "a"});
  CHECK(Running() == "a0@h1");
  Submit({{.name = "b", .hosts = 2}}, {.repository = "b"});
  CHECK(Running() == "+b@h3 a0@h1 b@h2");
}

TEST_CASE_METHOD(Rig, "Queued jobs are counted as they wait, start and end, and after a restart") {
  SetQuota(RepoOwner("repo"), OneLimit("queued_jobs", 3));
  const RunId run = Submit({{"a"}, {"b", {"a"}}}, {.group = "g"});
  Restart();
  CHECK(CheckRun(*this, {}, 1).ok());
  CHECK(absl::IsResourceExhausted(CheckRun(*this, {}, 2)));
  CHECK(absl::IsOutOfRange(CheckRun(*this, {}, 4)));
  CHECK(CheckRun(*this, {.group = "g", .cancel_in_progress = true}, 3).ok());
  CHECK(scheduler().quotas().refusals().at({v1::OWNER_KIND_REPOSITORY, "queued_jobs"}) == 2);
  AddHost("h");
  CHECK(CheckRun(*this, {}, 2).ok());

  Finish("a", v1::FAILURE_KIND_SCRIPT);
  const RunId later = Submit(Copies(3, {"c"}));
  CHECK_THAT(std::string(Retry(run).message()), Has("no room for 2 more"));
  CHECK(States(run) == "failed skipped");
  Cancel(later, "c2");
  CHECK(Retry(run).ok());
}

TEST_CASE_METHOD(Rig, "Forks have a quota apart from their repository's") {
  const RunDef fork = {.scope = "fork:refs/pull/1/head"};
  SetQuota(RepoOwner("repo"), OneLimit("queued_jobs", 2));
  SetQuota({v1::OWNER_KIND_FORKS, "repo"}, OneLimit("queued_jobs", 2));
  Submit(Copies(2, {"f"}), fork);
  CHECK_THAT(std::string(CheckRun(*this, fork, 1).message()), Has("the forks of repo"));
  CHECK(CheckRun(*this, {}, 2).ok());
}

TEST_CASE_METHOD(Rig, "The built-in quotas of queued jobs refuse only what is past them") {
  const RunDef fork = {.scope = "fork:refs/pull/1/head"};
  CHECK(CheckRun(*this, {.token = "t"}, 250'000).ok());
  CHECK(!CheckRun(*this, {}, 250'001).ok());
  CHECK(CheckRun(*this, fork, 50'000).ok());
  CHECK(!CheckRun(*this, fork, 50'001).ok());
  SetQuota(RepoOwner(""), OneLimit("queued_jobs", kNoQuota));
  CHECK(CheckRun(*this, {}, 250'001).ok());
  CHECK(!CheckRun(*this, {.token = "t"}, 250'001).ok());
}

TEST_CASE_METHOD(Rig, "An owner whose unfinished runs store too much starts nothing more") {
  SetQuota(RepoOwner("repo"), OneLimit("stored_bytes", MiB(1).count()));
  AddHost("h");
  const RunId run = Submit({{"a"}, {"b"}});
  scheduler().SetOverfull({{RepoOwner("repo"), MiB(2)}});
  CHECK(absl::IsResourceExhausted(CheckRun(*this, {}, 1)));
  Finish("a");
  CHECK_THAT(JobOf(run, "b").reason(), Has("store 2 MiB, over the quota of 1 MiB"));
  CHECK(CheckRun(*this, {}, 1).ok());
}

}  // namespace
}  // namespace buildml::server
