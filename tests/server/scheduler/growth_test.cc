// A run that gets the cells of a computed matrix. tests/faults does the same under faults.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

// Jobs from "a b:a c?:a,b:GROUP": each a name, "?" for a placeholder, its needs and release group.
std::vector<records::JobRecord> JobsFrom(const std::string& outline) {
  std::vector<records::JobRecord> jobs;
  std::map<std::string, int> indices;
  for (const absl::string_view word : absl::StrSplit(outline, ' ')) {
    std::vector<std::string> parts = absl::StrSplit(word, ':');
    parts.resize(3);
    records::JobRecord& record = jobs.emplace_back();
    v1::Job& job = *record.mutable_job();
    job.set_placeholder(parts[0].ends_with('?'));
    job.set_name(parts[0].substr(0, parts[0].find('?')));
    job.set_index(indices[job.name()] = static_cast<int>(jobs.size()) - 1);
    job.set_state(v1::JOB_STATE_WAITING);
    record.set_release_group(parts[2]);
    for (const absl::string_view need : absl::StrSplit(parts[1], ',', absl::SkipEmpty())) {
      record.add_needs(indices.at(std::string(need)));
    }
  }
  return jobs;
}

class GrowingRun {
 public:
  explicit GrowingRun(const std::string& outline) : run({}, JobsFrom(outline)) { run.Start({}); }

  int IndexOf(const std::string& name) const {
    const auto found = std::ranges::find_if(run.order(), [&](int index) {
      return run.job(index).job().name() == name && !run.job(index).job().replaced();
    });
    REQUIRE((found != run.order().end()));
    return *found;
  }
  void End(const std::string& name, v1::JobState state = v1::JOB_STATE_SUCCEEDED) {
    run.EndJob(IndexOf(name), state, "", {});
  }
  absl::Status Grow(const std::string& name, const std::string& outline,
                    const Unpaired& unpaired = {}) {
    return run.Grow(IndexOf(name), "{}", JobsFrom(outline), unpaired, {});
  }
  // "a=succeeded b=waiting", for the jobs that count, in order.
  std::string States() const {
    std::vector<std::string> states;
    for (const int index : run.order()) {
      const v1::Job& job = run.job(index).job();
      if (!job.replaced()) states.push_back(absl::StrCat(job.name(), "=", EnumWord(job.state())));
    }
    CHECK(run.run().counts().total() == std::ssize(states));
    return absl::StrJoin(states, " ");
  }

  Run run;
};

TEST_CASE("cells take their placeholder's place, and the jobs after them keep their indices") {
  GrowingRun grown("pick b?:pick t?:b last:t");
  grown.End("pick");
  CHECK_THAT(ErrorOf(grown.Grow("b", "pick other")), Has("expands the pipeline differently"));
  Ok(grown.Grow("b", "pick b[1]:pick b[2]:pick t[1]:b[1] t[2]:b[2] last:t[1],t[2]"));
  CHECK(grown.IndexOf("last") == 3);
  CHECK(grown.run.WithCells({2}) == std::vector{2, grown.IndexOf("t[2]"), grown.IndexOf("t[1]")});
  grown.End("b[1]");
  grown.End("t[1]");
  CHECK(grown.States() ==
        "pick=succeeded b[1]=succeeded b[2]=preparing t[1]=succeeded t[2]=waiting last=waiting");
  grown.End("b[2]", v1::JOB_STATE_FAILED);
  CHECK(grown.run.run().reason() == "b[2] failed");

  SECTION("a retry of a cell keeps the others") {
    Ok(grown.run.Reset({grown.IndexOf("b[2]")}, {}));
    CHECK(grown.States() ==
          "pick=succeeded b[1]=succeeded b[2]=waiting t[1]=succeeded t[2]=waiting last=waiting");
  }
  SECTION("a retry of the job that the matrix reads computes it again") {
    grown.run.EditJob(grown.IndexOf("b[2]")).mutable_job()->set_execution_id(7);
    Ok(grown.run.Reset({grown.IndexOf("pick")}, {}));
    grown.run.Start({});
    CHECK(grown.States() == "pick=preparing b=waiting t=waiting last=waiting");
    grown.End("pick");
    Ok(grown.Grow("b", "pick b[2]:pick t[2]:b[2] last:t[2]"));
    CHECK(grown.run.job(grown.IndexOf("b[2]")).earlier_execution_ids(0) == 7);
    for (const char* name : {"b[2]", "t[2]", "last"}) grown.End(name);
    CHECK(grown.run.run().state() == v1::RUN_STATE_SUCCEEDED);
  }
}

TEST_CASE("new cells meet the needs that have ended, and a cancelled placeholder's are cancelled") {
  GrowingRun grown("pick base[1] base[2] b?:pick t?:b");
  grown.End("base[1]", v1::JOB_STATE_FAILED);
  grown.End("base[2]");
  grown.End("t", v1::JOB_STATE_CANCELLED);
  grown.End("pick");
  Ok(grown.Grow("b", "pick base[1] base[2] b[1]:pick,base[1] b[2]:pick,base[2] t[2]:b[2]"));
  CHECK(
      grown.States() ==
      "pick=succeeded base[1]=failed base[2]=succeeded b[1]=skipped b[2]=preparing t[2]=cancelled");
}

TEST_CASE("an alert after a placeholder without cells waits for what they would have needed") {
  std::vector<records::JobRecord> jobs = JobsFrom("pick base b?:pick alert:b");
  jobs[2].add_optional_needs(1);
  jobs[3].set_checks_status(true);
  Run run({}, jobs);
  run.Start({});
  run.EndJob(0, v1::JOB_STATE_SUCCEEDED, "", {});
  CHECK(run.state(2) == v1::JOB_STATE_PREPARING);
  run.SkipByIf(2, {});
  CHECK_FALSE(run.HasDueJobs());
  CHECK(run.AwaitedBy(3) == std::vector{1});
  run.EndJob(1, v1::JOB_STATE_FAILED, "", {});
  CHECK(run.HasDueJobs());
}

TEST_CASE("a job that pairs with no computed cell is retried with the matrix") {
  GrowingRun grown("pick b?:pick w[arm]:b");
  grown.End("pick");
  Ok(grown.Grow("b", "pick b[x86]:pick w[arm]", {{"w[arm]", {"b"}}}));
  grown.run.DecideDueJobs({});
  CHECK(grown.States() == "pick=succeeded b[x86]=preparing w[arm]=preparing");
  for (const char* name : {"b[x86]", "w[arm]"}) grown.End(name);
  Ok(grown.run.Reset({grown.IndexOf("pick")}, {}));
  CHECK(grown.States() == "pick=waiting b=waiting w[arm]=waiting");
}

TEST_CASE("a job that only a release's later cells need is left out as a whole") {
  std::vector<records::JobRecord> jobs = JobsFrom("pick w[a] w[b] t:w[a],w[b] r?:pick:n");
  jobs[4].add_optional_needs(3);
  Run run({}, jobs);
  run.Start({});
  run.SkipByIf(1, {});
  run.EndJob(0, v1::JOB_STATE_SUCCEEDED, "", {});
  Ok(run.Grow(4, "{}", JobsFrom("pick w[a] w[b] t:w[a],w[b] r[1]:pick,t:n"), {}, {}));
  run.SkipByIf(2, {});
  CHECK(run.run().state() == v1::RUN_STATE_SUCCEEDED);
}

TEST_CASE("a placeholder is in each release group that its cells may join") {
  GrowingRun grown("w stage:w:n/stage cpu:w:n/cpu docs:w:site pick:stage r?:pick:n/*");
  const auto group = [&](const char* name) {
    return grown.run.ReleaseGroupOf(grown.IndexOf(name));
  };
  CHECK(group("cpu") == std::vector{2, 5});
  CHECK(group("docs") == std::vector{3});
  CHECK(group("stage") == std::vector{1});
  for (const char* name : {"w", "stage", "pick"}) grown.End(name);
  Ok(grown.Grow("r",
                "w stage:w:n/stage cpu:w:n/cpu docs:w:site pick:stage r[a]:pick:n/a "
                "r[cpu]:pick:n/cpu"));
  CHECK(group("cpu") == std::vector{2, grown.IndexOf("r[cpu]")});
}

}  // namespace
}  // namespace buildml::server
