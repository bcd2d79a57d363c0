#include "tests/sim/report.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "tests/sim/buildml.h"
#include "tests/sim/label_matcher.h"

namespace buildml::sim {
namespace {

using Samples = std::vector<absl::Duration>;

Entry Matcher(const std::string& name, const MatcherOptions& options) {
  return {name, [options](const Workload& workload, int seed) {
            return SimulateLabelMatcher(workload, options, seed);
          }};
}

Entry Buildml(const std::string& name, const server::Policies& policies) {
  return {name, [policies](const Workload& workload, int) {
            return SimulateBuildml(workload, {.policies = policies});
          }};
}

// With no `hosts`, the native builds keep their named caches.
void AddBuildml(std::vector<Entry>& entries, const std::string& name, int hosts) {
  entries.push_back({name, [hosts](const Workload& workload, int) {
                       return SimulateBuildml(workload.WithCompile(hosts), {});
                     }});
  entries.push_back({name + ", no preemption", [hosts](const Workload& workload, int) {
                       return SimulateBuildml(workload.WithCompile(hosts),
                                              {.policies = {.preempt = false}});
                     }});
  entries.push_back({name + ", no nightly", [hosts](const Workload& workload, int) {
                       return SimulateBuildml(workload.WithCompile(hosts).WithoutNightlies(), {});
                     }});
}

double MeanMinutes(const Samples& samples) {
  const absl::Duration sum = std::accumulate(samples.begin(), samples.end(), absl::Duration());
  return absl::ToDoubleMinutes(sum / std::max<size_t>(samples.size(), 1));
}

double PercentileMinutes(const Samples& samples, double percent) {
  return absl::ToDoubleMinutes(Percentile(samples, percent));
}

}  // namespace

std::vector<Entry> Entries(bool each_policy) {
  std::vector<Entry> entries = {
      Matcher("Oldest first", {}), Matcher("+ result cache", {.cache = true}),
      Matcher("+ shared builds", {.cache = true, .share = true}),
      Matcher("+ first host with room", {.cache = true, .share = true, .first_host = true})};
  AddBuildml(entries, "buildml", 0);
  AddBuildml(entries, "`compile: true`", 1);
  AddBuildml(entries, "`hosts: 4`", 4);
  if (!each_policy) return entries;
  entries.insert(entries.end(), {Buildml("no fair share", {.fair_share = false}),
                                 Buildml("no longest path", {.longest_path = false}),
                                 Buildml("no holding hosts", {.reserve = false}),
                                 Buildml("no filling in", {.backfill = false}),
                                 Buildml("no warm preference", {.prefer_warm = false}),
                                 Buildml("no warm wait", {.wait_for_warm = false}),
                                 Buildml("no sparing GPU hosts", {.spare_accelerators = false})});
  return entries;
}

absl::Duration Percentile(Samples samples, double percent) {
  if (samples.empty()) return absl::ZeroDuration();
  std::sort(samples.begin(), samples.end());
  return samples[std::lround(std::ceil(percent / 100 * static_cast<double>(samples.size()))) - 1];
}

absl::Duration QueuedAmongSlowest(const Measurements& measured) {
  const absl::Duration slow = Percentile(measured.to_wheel, 99);
  Samples queued;
  for (size_t push = 0; push < measured.to_wheel.size(); ++push) {
    if (measured.to_wheel[push] >= slow) queued.push_back(measured.queued_to_wheel[push]);
  }
  return absl::Minutes(MeanMinutes(queued));
}

std::string TableHeader() {
  return "| Scheduler | To wheel: median | mean | p99 | Slowest 1%: queued | To tested: mean "
         "| Nightly | 1-GPU wait: p99 | 8-GPU wait: p99 | Hours a day: all | pushes "
         "| Preempted a day |\n"
         "|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|\n";
}

std::string TableRow(const std::string& name, const Measurements& measured, int days) {
  days = std::max(days, 1);
  return absl::StrFormat(
      "| %s | %.1f | %.1f | %.0f | %.0f | %.0f | %s | %.0f | %.0f | %.1f | %.1f | %.1f |\n", name,
      PercentileMinutes(measured.to_wheel, 50), MeanMinutes(measured.to_wheel),
      PercentileMinutes(measured.to_wheel, 99), absl::ToDoubleMinutes(QueuedAmongSlowest(measured)),
      MeanMinutes(measured.to_tested),
      measured.nightly.empty() ? "" : absl::StrFormat("%.0f", MeanMinutes(measured.nightly)),
      PercentileMinutes(measured.gpu_wait, 99), PercentileMinutes(measured.multi_gpu_wait, 99),
      absl::ToDoubleHours((measured.commit_machine_time + measured.nightly_machine_time) / days),
      absl::ToDoubleHours(measured.commit_machine_time / days),
      static_cast<double>(measured.preempted.size()) / days);
}

}  // namespace buildml::sim
