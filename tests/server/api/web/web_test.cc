#include "common/api/times.h"
#include "server/api/web/pages.h"
#include "tests/support/testing.h"

namespace buildml::server::web {
namespace {

using testing::Has;

// A job with an `end` has succeeded at that second.
v1::Job& AddJob(Jobs& jobs, const std::string& name, const std::vector<int>& needs = {},
                int end = 0) {
  records::JobRecord& record = jobs.emplace_back();
  record.mutable_needs()->Assign(needs.begin(), needs.end());
  v1::Job& job = *record.mutable_job();
  job.set_index(static_cast<int>(jobs.size()) - 1);
  job.set_name(name);
  job.set_state(end == 0 ? v1::JOB_STATE_WAITING : v1::JOB_STATE_SUCCEEDED);
  if (end != 0) *job.mutable_end_time() = ToProto(absl::FromUnixSeconds(end));
  return job;
}

TEST_CASE("text stays text, in content and in attributes") {
  const std::string markup = Link("\" onclick=\"x", "<b>&\x1b\xff").markup();
  CHECK(markup == R"(<a href="&quot; onclick=&quot;x">&lt;b&gt;&amp;\x1b\xff</a>)");
}

TEST_CASE("a job's page has the sums of its compiler calls, and its helpers") {
  v1::ExplainJobResponse explained;
  v1::Attempt& attempt = *explained.mutable_job()->add_attempts();
  attempt.mutable_outcome()->mutable_compile()->set_hits(3);
  attempt.mutable_outcome()->mutable_compile()->set_misses(1);
  attempt.add_helpers()->set_agent("<idle>");
  const std::string markup = JobPage({}, {}, explained, 0).content.markup();
  CHECK_THAT(markup, Has("compile: 3 hits (75%), 1 miss;") && Has("helper &lt;idle&gt;: running"));
}

TEST_CASE("a matrix's last axis runs across") {
  Jobs jobs;
  for (const char* name : {"lint", "build[py=3.10,os=a,gpu=x]", "build[py=3.10,os=a,gpu=y,z]",
                           "build[py=3.9,os=a,gpu=y,z]", "test[shard=1]"}) {
    AddJob(jobs, name);
  }
  const std::vector<Grid> grids = GridsOf(jobs);
  REQUIRE(grids.size() == 3);
  CHECK(grids[0].name == "lint");
  CHECK(grids[1].rows == std::vector<std::string>{"py=3.10,os=a", "py=3.9,os=a"});
  CHECK(grids[1].columns == std::vector<std::string>{"gpu=x", "gpu=y,z"});
  CHECK(grids[1].cells == decltype(Grid::cells){{{0, 0}, 1}, {{0, 1}, 2}, {{1, 1}, 3}});
  CHECK(grids[2].columns == std::vector<std::string>{"shard=1"});
}

TEST_CASE("each job of a called pipeline has a grid of its caller's matrix") {
  Jobs jobs;
  for (const char* name : {"call[py=3.9]/build", "call[py=3.9]/test", "call[py=3.10]/build"}) {
    AddJob(jobs, name);
  }
  const std::vector<Grid> grids = GridsOf(jobs);
  REQUIRE(grids.size() == 2);
  CHECK(grids[0].name == "call/build");
  CHECK(grids[0].columns == std::vector<std::string>{"py=3.9", "py=3.10"});
}

TEST_CASE("the critical path goes back through the needs that ended last") {
  Jobs jobs;
  AddJob(jobs, "quick", {}, 10);
  AddJob(jobs, "slow", {}, 50);
  AddJob(jobs, "aside", {}, 55);
  AddJob(jobs, "test", {0, 1}, 60);
  AddJob(jobs, "skipped", {2}, 61).set_state(v1::JOB_STATE_SKIPPED);
  AddJob(jobs, "waiting", {2});
  CHECK(CriticalPath(jobs) == std::vector{1, 3});
  AddJob(jobs, "running", {0}).set_state(v1::JOB_STATE_RUNNING);
  CHECK(CriticalPath(jobs) == std::vector{0, 6});
  CHECK(CriticalPath({}).empty());
}

TEST_CASE("the agents' page has a cluster's groups, and the devices of their nodes") {
  v1::Agent cluster;
  v1::NodeGroup& group = *cluster.mutable_host()->mutable_cluster()->add_groups();
  group.set_name("<gpu>");
  v1::Device& device = *group.add_devices();
  device.set_model("H100");
  device.set_resource("nvidia.com/gpu");
  v1::NodeGroupUse& use = *cluster.add_node_groups();
  use.set_name(group.name());
  use.set_nodes(3);
  use.set_ready_nodes(3);
  (*use.mutable_free()->mutable_devices())[device.resource()] = 2;
  const std::string markup = AgentsPage({}, {cluster}).content.markup();
  CHECK_THAT(markup, Has("1 of 3 × H100"));
  CHECK_THAT(markup, Has("&lt;gpu&gt;: 3 nodes"));
}

TEST_CASE("a very large run has every cell, and shortened lists that say so") {
  Jobs jobs;
  for (int shard = 0; shard < 10000; ++shard) {
    AddJob(jobs, "test[shard=" + std::to_string(shard) + "]", {}, 1).add_outputs()->set_path("out");
  }
  const std::string markup = RunPage({}, {}, jobs).content.markup();
  CHECK(markup.find("shard=9999") != std::string::npos);
  CHECK_THAT(markup.substr(markup.size() - 200), Has("9800 files"));
}

}  // namespace
}  // namespace buildml::server::web
