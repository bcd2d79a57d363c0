// Compares buildml's scheduler with oldest-first label matching on a simulated fleet.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "common/base/file.h"
#include "common/base/status.h"
#include "tests/sim/report.h"

namespace buildml::sim {
namespace {

struct Options {
  int first_seed = 1;
  int seeds = 5;
  int days = 14;
  double load = 1;
  std::string trace;
  bool each_policy = false;
  std::vector<std::string> rows;
  Shape shape;
};

absl::StatusOr<std::vector<Commit>> CommitsFor(const Options& options, int seed) {
  if (options.trace.empty()) {
    return GenerateCommits(seed, kWarmUp + absl::Hours(24) * options.days, options.load);
  }
  ASSIGN_OR_RETURN(const std::string csv, ReadFile(options.trace));
  absl::StatusOr<std::vector<Commit>> commits = ParseCommits(csv, options.load);
  if (commits.ok() && commits->back().time < kWarmUp) {
    commits = absl::InvalidArgumentError("it ends within the two days of warming up");
  }
  if (!commits.ok()) return Annotate(commits.status(), options.trace);
  return commits;
}

absl::StatusOr<std::vector<Entry>> EntriesFor(const Options& options) {
  if (options.rows.empty()) return Entries(options.each_policy);
  const std::vector<Entry> all = Entries(true);
  std::vector<Entry> chosen;
  for (const std::string& name : options.rows) {
    const auto found = std::ranges::find(all, name, &Entry::name);
    if (found == all.end()) return absl::InvalidArgumentError("no row is named \"" + name + "\"");
    chosen.push_back(*found);
  }
  return chosen;
}

absl::Status Compare(const Options& options) {
  ASSIGN_OR_RETURN(const std::vector<Entry> entries, EntriesFor(options));
  int days = 0;
  std::vector<Measurements> totals(entries.size());
  for (int seed = options.first_seed; seed < options.first_seed + options.seeds; ++seed) {
    ASSIGN_OR_RETURN(const std::vector<Commit> commits, CommitsFor(options, seed));
    const Workload workload = Workload::Of(commits, seed, options.shape);
    days += static_cast<int>(std::ranges::count_if(workload.runs, [](const RunModel& run) {
      return run.nightly && run.time >= absl::UnixEpoch() + kWarmUp;
    }));
    for (size_t index = 0; index < entries.size(); ++index) {
      totals[index].Add(entries[index].simulate(workload, seed));
    }
  }
  std::cout << "Simulated: " << totals[0].to_wheel.size() << " pushes and " << days
            << " nightlies. Times are in minutes.\n\n"
            << TableHeader();
  for (size_t index = 0; index < entries.size(); ++index) {
    std::cout << TableRow(entries[index].name, totals[index], days);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace buildml::sim

int main(int argc, char** argv) {
  buildml::sim::Options options;
  CLI::App app("Compares buildml's scheduler with oldest-first label matching, in simulation.");
  app.option_defaults()->always_capture_default();
  app.add_option("--first-seed", options.first_seed)->check(CLI::Range(0, 1'000'000));
  app.add_option("--seeds", options.seeds, "How many seeds to pool")->check(CLI::Range(1, 1000));
  CLI::Option* const days = app.add_option("--days", options.days, "Days measured with each seed")
                                ->check(CLI::Range(1, 365));
  app.add_option("--load", options.load, "Multiplies the rate of commits")
      ->check(CLI::Range(0.1, 10.0));
  app.add_option("--trace", options.trace, "A CSV file of commits to play instead")->excludes(days);
  app.add_flag("--each-policy", options.each_policy, "Also switch each policy off in turn");
  app.add_option("--row", options.rows, "Simulate only the rows with these names");
  app.add_option("--x86-hosts", options.shape.x86_hosts, "The x86 hosts without GPUs")
      ->check(CLI::Range(1, 1000));
  app.add_option("--gpu-tests", options.shape.gpu_tests, "A push's one-GPU tests for each target")
      ->check(CLI::Range(0, 100));
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = buildml::sim::Compare(options);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 2;
}
