// Plays a year of 50,000 jobs a day through the scheduler, the store and retention, and says
// whether each size and time levels off. docs/retention.md says what is scaled.

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "server/provenance/builds.h"
#include "server/storage/db/audit.h"
#include "server/storage/db/deliveries.h"
#include "tests/bench/year/site.h"

namespace buildml::server {
namespace {

constexpr int kFullJobsADay = 50000;
constexpr int kCells = 24;
constexpr int kJobsInRun = 2 * kCells + 2;
constexpr int kDays = 365;
constexpr int kRunsToARelease = 100;
constexpr int kSamples = 101;
// The days that are measured. Growth is from the one at kSettled, when all ages have been reached.
constexpr int kMeasuredDays[] = {30, 60, 90, 120, 180, 240, 300, kDays};
constexpr size_t kSettled = 4;

struct Options {
  Path folder;
  // Each day has this share of 50,000 jobs.
  int divisor = 50;
  bool syncs = false;
  bool keeps_history = false;
};

// One builder, and a build and a test of each cell. A build's key lasts three runs, and a third of
// them change in each, so that every run takes results from the runs before it. A few names change
// each week.
SketchedRun SketchOf(int64_t number, int day) {
  SketchedRun run;
  run.commit = Sha256Hex(absl::StrCat(number)).substr(0, 40);
  if (number % 5 != 0) {
    run.scope = run.ref = absl::StrCat("refs/pull/", number / 5, "/head");
    run.event = "pull_request";
  }
  (*run.plan.mutable_files())[".buildml/ci.yml"] = std::string(4000, '#');
  run.plan.mutable_source()->set_commit(run.commit);
  run.pins = {{"git.describe", run.commit}, {"image builder", Sha256Hex(run.commit)}};
  run.jobs.push_back(
      {.name = "builder", .makes = absl::StrCat("builder ", day / 7), .cached = true});
  std::vector<int> builds;
  for (int cell = 0; cell < kCells; ++cell) {
    const std::string name = absl::StrCat("[cell=", cell < 2 ? day / 7 * 100 + cell : cell, "]");
    builds.push_back(static_cast<int>(run.jobs.size()));
    run.jobs.push_back({.name = "build" + name,
                        .needs = {0},
                        .makes = absl::StrCat("wheel ", cell, " ", (number + cell) / 3),
                        .cached = true});
    run.jobs.push_back({.name = "test" + name,
                        .needs = {builds.back()},
                        .makes = absl::StrCat("report ", cell, " ", number)});
  }
  run.jobs.push_back({.name = "finish",
                      .needs = builds,
                      .makes = absl::StrCat("summary ", number),
                      .publishes = number % kRunsToARelease == 0});
  return run;
}

// Stores the run's delivery and an audit entry, and prunes deliveries as the server does.
absl::Status AddEvent(Database& database, const SketchedRun& run, absl::Time now) {
  v1::Event event;
  event.set_ref(run.ref);
  event.set_commit(run.commit);
  v1::Delivery delivery = PendingDelivery("kernels", v1::DELIVERY_SOURCE_GITHUB, event);
  delivery.clear_state();
  RETURN_IF_ERROR(AddDelivery(database, run.commit, now, delivery));
  RETURN_IF_ERROR(PruneDeliveries(database, now - absl::Hours(24 * 30)).status());
  v1::AuditEntry entry;
  entry.set_actor("release");
  entry.set_action("ApproveJob");
  return InsertAuditEntry(database, entry, now).status();
}

double ResidentMiB() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return static_cast<double>(pages * sysconf(_SC_PAGESIZE)) / (1 << 20);
}

double InMiB(Bytes size) { return static_cast<double>(size.count()) / (1 << 20); }

double PercentileMs(std::vector<absl::Duration> times, size_t percent) {
  if (times.empty()) return 0;
  std::ranges::sort(times);
  return absl::ToDoubleMilliseconds(times[(times.size() - 1) * percent / 100]);
}

absl::StatusOr<std::vector<absl::Duration>> TimeEach(int count,
                                                     const std::function<absl::Status(int)>& work) {
  std::vector<absl::Duration> times;
  for (int number = 0; number < count; ++number) {
    const absl::Time start = SteadyNow();
    RETURN_IF_ERROR(work(number));
    times.push_back(SteadyNow() - start);
  }
  return times;
}

// Fails unless a statement says how the file with this content was built.
absl::Status FindBuildOf(Database& database, const std::string& content) {
  const std::string digest = Sha256Hex(content);
  ASSIGN_OR_RETURN(const std::vector<BuildRef> builds,
                   BuildsOfDigest(database, digest, {.most = 100}));
  for (const BuildRef& build : builds) {
    ASSIGN_OR_RETURN(const provenance::Statement statement, ReadStatement(database, build));
    if (statement.built && statement.HasSubject(digest)) return absl::OkStatus();
  }
  return absl::DataLossError("the provenance of a published file is lost: " + content);
}

class Year {
 public:
  explicit Year(const Options& options)
      : runs_a_day_(kFullJobsADay / options.divisor / kJobsInRun),
        site_(options.folder,
              {.history = options.keeps_history ? absl::ZeroDuration() : kDefaultHistory},
              options.syncs) {}

  // Returns whether everything levelled off.
  absl::StatusOr<bool> Play() {
    RETURN_IF_ERROR(site_.Restart());
    int day = 0;
    for (const int last : kMeasuredDays) {
      for (; day < last; ++day) RETURN_IF_ERROR(PlayDay(day));
      RETURN_IF_ERROR(Measure());
      std::cerr << "day " << day << ": " << runs_ * kJobsInRun << " jobs\n";
    }
    return Report();
  }

 private:
  struct Series {
    std::string name;
    // The most that it may grow by, as a factor, and still count as level. Zero: it is not judged.
    double allowance = 0;
    std::vector<double> values;
  };

  absl::Status PlayDay(int day) {
    for (int number = 0; number < runs_a_day_; ++number) {
      const SketchedRun run = SketchOf(runs_++, day);
      site_.now += absl::Hours(24) / runs_a_day_;
      RETURN_IF_ERROR(
          site_.Write([&](Database& database) { return AddEvent(database, run, site_.now); }));
      const absl::Time start = SteadyNow();
      RETURN_IF_ERROR(site_.Build(run).status());
      run_times_.push_back(SteadyNow() - start);
    }
    const absl::Time start = SteadyNow();
    RETURN_IF_ERROR(site_.Prune().status());
    pruning_times_.push_back(SteadyNow() - start);
    return absl::OkStatus();
  }

  void Add(const std::string& name, double allowance, double value) {
    auto series = std::ranges::find(series_, name, &Series::name);
    if (series == series_.end()) series = series_.insert(series, {name, allowance});
    series->values.push_back(value);
  }

  absl::Status AddCall(const std::string& name,
                       const std::function<absl::Status(Database&, int)>& call) {
    ASSIGN_OR_RETURN(
        auto times, TimeEach(kSamples, [&](int number) {
          return site_.readers().Read([&](Database& database) { return call(database, number); });
        }));
    Add(name + ", ms", 1.5, PercentileMs(std::move(times), 50));
    return absl::OkStatus();
  }

  absl::Status Measure() {
    ASSIGN_OR_RETURN(const DatabaseSize size, site_.readers().Get(ReadDatabaseSize));
    Add("database file, MiB", 1.05, InMiB(size.file));
    RETURN_IF_ERROR(site_.readers().Read([this](Database& database) -> absl::Status {
      ASSIGN_OR_RETURN(const int64_t kept,
                       database.Int("SELECT sum(length(content)) FROM kept_statements"));
      Add("  kept statements, MiB", 0, InMiB(Bytes(kept)));
      ASSIGN_OR_RETURN(const int64_t jobs, database.Int("SELECT count(*) FROM jobs"));
      Add("jobs stored, thousands", 1.05, static_cast<double>(jobs) / 1000);
      ASSIGN_OR_RETURN(const int64_t files, database.Int("SELECT count(*) FROM execution_files"));
      Add("artifacts, thousands", 1.05, static_cast<double>(files) / 1000);
      return absl::OkStatus();
    }));
    Add("memory, MiB", 1.1, ResidentMiB());
    Add("a run of 50 jobs, ms", 1.5, PercentileMs(std::exchange(run_times_, {}), 50));
    Add("a day's pruning, ms", 1.5, PercentileMs(std::exchange(pruning_times_, {}), 50));
    Add("its transactions, p99 ms", 2, PercentileMs(site_.TakeRetentionTimes(), 99));
    RETURN_IF_ERROR(AddCall("listing 20 runs", [](Database& database, int) {
      return ListRuns(database, {}, RunId{std::numeric_limits<int64_t>::max()}, 20).status();
    }));
    RETURN_IF_ERROR(AddCall("reading a job", [this](Database& database, int number) {
      const int64_t back = int64_t{runs_a_day_} * 29 * number / kSamples;
      return ReadJob(database, {RunId{runs_ - back}, 1}).status();
    }));
    RETURN_IF_ERROR(AddCall("looking up a key", [](Database& database, int number) {
      return FindResults(database, Sha256Hex(absl::StrCat(number)), "").status();
    }));
    // The first run is a release.
    RETURN_IF_ERROR(AddCall("first release's provenance", [](Database& database, int number) {
      return FindBuildOf(database,
                         absl::StrCat("wheel ", number % kCells, " ", number % kCells / 3));
    }));
    // The quickest counts, since a restart syncs a folder and so waits for other users of the disk.
    ASSIGN_OR_RETURN(auto restarts, TimeEach(15, [this](int) { return site_.Restart(); }));
    Add("restart, ms", 1.5, PercentileMs(std::move(restarts), 0));
    return absl::OkStatus();
  }

  bool Report() const {
    std::cout << absl::StrFormat("%d jobs a day\n%-32s", runs_a_day_ * kJobsInRun, "day");
    for (const int day : kMeasuredDays) std::cout << absl::StrFormat("%9d", day);
    std::cout << "  since day " << kMeasuredDays[kSettled] << "\n";
    bool all_level = true;
    for (const Series& series : series_) {
      std::cout << absl::StrFormat("%-32s", series.name);
      for (const double value : series.values) {
        std::cout << absl::StrFormat("%9.*f", value < 1 ? 3 : 1, value);
      }
      const double growth = series.values.back() / series.values[kSettled];
      const bool is_level = growth <= series.allowance;
      const char* const verdict = is_level ? "levels off" : "GROWS";
      std::cout << absl::StrFormat("  x%.2f %s\n", growth, series.allowance == 0 ? "" : verdict);
      all_level = all_level && (is_level || series.allowance == 0);
    }
    return all_level;
  }

  const int runs_a_day_;
  SimulatedSite site_;
  int64_t runs_ = 0;
  std::vector<absl::Duration> run_times_;
  std::vector<absl::Duration> pruning_times_;
  std::vector<Series> series_;
};

std::optional<Options> ParseOptions(const std::vector<std::string>& arguments) {
  Options options;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i] == "--sync") {
      options.syncs = true;
    } else if (arguments[i] == "--keep-history") {
      options.keeps_history = true;
    } else if (arguments[i] == "--divide-by" && i + 1 < arguments.size()) {
      if (!absl::SimpleAtoi(arguments[++i], &options.divisor)) return std::nullopt;
    } else if (options.folder.empty() && !arguments[i].starts_with("-")) {
      options.folder = arguments[i];
    } else {
      return std::nullopt;
    }
  }
  const bool fits = options.divisor >= 1 && options.divisor <= kFullJobsADay / kJobsInRun;
  return fits ? std::optional(options) : std::nullopt;
}

absl::StatusOr<bool> PlayIn(Options options) {
  ASSIGN_OR_RETURN(const TempDir folder, TempDir::Create(options.folder));
  options.folder = folder.path();
  return Year(options).Play();
}

}  // namespace
}  // namespace buildml::server

int main(int argc, char** argv) {
  const auto options = buildml::server::ParseOptions({argv + 1, argv + argc});
  if (!options) {
    std::cerr << "usage: buildml-year [--divide-by N] [--sync] [--keep-history] [FOLDER]\n"
                 "  --divide-by N   50,000 / N jobs on each of 365 days; 1 to 1000, default 50\n"
                 "  --sync          wait for the disk at each commit, as the server does\n"
                 "  --keep-history  delete no run, for comparison\n"
                 "  FOLDER          where to put a temporary data folder\n";
    return 2;
  }
  const absl::StatusOr<bool> level = buildml::server::PlayIn(*options);
  if (!level.ok()) std::cerr << level.status().message() << "\n";
  return level.value_or(false) ? 0 : 1;
}
