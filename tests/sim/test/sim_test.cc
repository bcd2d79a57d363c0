#include <algorithm>

#include "tests/sim/buildml.h"
#include "tests/sim/label_matcher.h"
#include "tests/sim/report.h"
#include "tests/support/testing.h"

namespace buildml::sim {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

TEST_CASE("Generated commits have the rate, the bursts and the shares of the real stream") {
  constexpr int kDays = 700;
  const std::vector<Commit> commits = GenerateCommits(1, absl::Hours(24 * kDays), 1);
  const auto near = [](double value, double expected) {
    CHECK_THAT(value, Catch::Matchers::WithinRel(expected, 0.08));
  };
  const auto count = static_cast<double>(commits.size());
  const auto share = [&](auto touches) { return std::ranges::count_if(commits, touches) / count; };
  near(count / kDays, 37.2);
  near(share(&Commit::native), 0.073);
  near(share(&Commit::rust), 0.054);
  near(share(&Commit::base_image), 0.05);
  near(share(&Commit::python), 0.714);
  near(share(&Commit::tests), 0.505);
  near(share([](const Commit& commit) { return commit.native || commit.base_image; }), 0.116);
  std::vector<absl::Duration> gaps;
  for (size_t index = 1; index < commits.size(); ++index) {
    gaps.push_back(commits[index].time - commits[index - 1].time);
  }
  near(absl::ToDoubleSeconds(Percentile(gaps, 50)), 1231);
  near(absl::ToDoubleSeconds(Percentile(gaps, 90)), 5489);
  near(absl::ToDoubleSeconds(Percentile(gaps, 99)), 15642);
}

TEST_CASE("A file of commits is read by the names of its columns") {
  const std::string header = "tests,seconds,native,rust,base_image,python\r\n";
  const std::vector<Commit> commits =
      Ok(ParseCommits(header + "1,0,0,0,0,0\r\n0,90,1,0,0,1\r\n", 2));
  REQUIRE(commits.size() == 2);
  CHECK(commits[0].tests);
  CHECK(commits[1].time == absl::Seconds(45));
  CHECK((commits[1].native && commits[1].python && !commits[1].rust));
  CHECK_THAT(ErrorOf(ParseCommits("", 1)), Has("no commits"));
  CHECK_THAT(ErrorOf(ParseCommits(header + "0,5,0", 1)), Has("line 2: no whole number"));
  CHECK_THAT(ErrorOf(ParseCommits("seconds\n5,1\n", 1)), Has("\"native\""));
  CHECK_THAT(ErrorOf(ParseCommits(header + "0,5,0,0,0,0\n0,4,0,0,0,0", 1)), Has("line 3: it is"));
}

// The world itself checks that no host is overfilled and that every run ends.
TEST_CASE("Three simulated days repeat exactly, and buildml beats the baseline in them") {
  const Workload workload = Workload::Of(GenerateCommits(1, kWarmUp + absl::Hours(72), 1), 1);
  CHECK(std::ranges::find_if(workload.runs, &RunModel::nightly)->jobs.size() == 213);
  const Measurements ours = SimulateBuildml(workload, {});
  REQUIRE(ours.nightly.size() == 3);
  CHECK((ours == SimulateBuildml(workload, {})));

  const Measurements plain = SimulateLabelMatcher(workload, {}, 1);
  CHECK(3 * Percentile(ours.to_wheel, 50) < Percentile(plain.to_wheel, 50));
  CHECK(ours.commit_machine_time < plain.commit_machine_time);
  const Measurements cached = SimulateLabelMatcher(workload, {.cache = true, .share = true}, 1);
  CHECK(Percentile(ours.to_wheel, 50) < Percentile(cached.to_wheel, 50));
  CHECK(Percentile(ours.nightly, 50) < Percentile(cached.nightly, 50));
  CHECK(ours.nightly_machine_time < cached.nightly_machine_time);
}

TEST_CASE("A push that meets the nightly waits for hosts only without preemption") {
  const std::vector<Commit> commits = {{.time = absl::Hours(1)},
                                       {.time = kWarmUp + absl::Hours(8.1), .native = true}};
  const Workload workload = Workload::Of(commits, 1);
  const Measurements with = SimulateBuildml(workload, {});
  const Measurements without = SimulateBuildml(workload, {.policies = {.preempt = false}});
  CHECK(without.preempted.empty());
  CHECK_FALSE(with.preempted.empty());
  CHECK(QueuedAmongSlowest(with) < absl::Minutes(2));
  CHECK(QueuedAmongSlowest(without) > absl::Minutes(20));
  CHECK(QueuedAmongSlowest(SimulateBuildml(workload.WithoutNightlies(), {})) ==
        absl::ZeroDuration());
}

TEST_CASE(
    "Tasks that need the same units split them, and a later revision lacks only its changes") {
  JobModel job = {.cold_time = absl::Seconds(1000),
                  .cache = {.name = "native", .floor = kNamedCacheHitShare, .churn = 0.25}};
  const double compiling = 1000 * (kAllMissShare - kAllHitShare);
  const auto near = [](absl::Duration time, double seconds) {
    CHECK_THAT(absl::ToDoubleSeconds(time), Catch::Matchers::WithinRel(seconds, 1e-6));
  };
  CompileCache cache;
  absl::Time now = absl::UnixEpoch();
  near(cache.Join("job", job, now), 1000 * kAllHitShare);
  cache.Join("helper", job, now);
  near(cache.NextEnd() - now, compiling / (1 + kExtraHostGain));
  now += absl::Seconds(100);
  cache.Leave("helper", now);
  near(cache.NextEnd() - now, compiling - 100 * (1 + kExtraHostGain));
  now = cache.NextEnd();
  CHECK(cache.TakeEnded(now) == std::vector<std::string>{"job"});

  job.cache.revision = 1;
  cache.Join("next", job, now);
  near(cache.NextEnd() - now, compiling * 0.25);
}

TEST_CASE("A simulated day with helpers ends, and has its nightly sooner than without the cache") {
  const Workload workload = Workload::Of(GenerateCommits(1, kWarmUp + absl::Hours(24), 1), 1);
  CHECK(SimulateBuildml(workload.WithCompile(4), {}).nightly.at(0) <
        SimulateBuildml(workload, {}).nightly.at(0));
}

}  // namespace
}  // namespace buildml::sim
