// A server's scheduler, store and retention under a simulated clock, with agents that finish each
// job at once. The year's benchmark and the tests of retention drive it.

#ifndef TESTS_BENCH_YEAR_SITE_H_
#define TESTS_BENCH_YEAR_SITE_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/footprint/packer.h"
#include "server/loop/persistent_scheduler.h"
#include "server/maintenance/file_retention.h"
#include "server/maintenance/history_retention.h"
#include "server/scheduler/changes.h"
#include "server/storage/db/database.h"
#include "server/storage/db/runs.h"

namespace buildml::server {

struct SketchedJob {
  std::string name;
  std::vector<int> needs;
  // The content of its one output, which also decides its key.
  std::string makes;
  bool cached = false;
  // It builds nothing, and publishes the outputs of the jobs that it needs.
  bool publishes = false;
  bool limits_growth = false;
};

struct SketchedRun {
  std::string ref = "refs/heads/main";
  std::string scope = "protected";
  std::string commit = std::string(40, 'c');
  std::string event = "push";
  std::vector<SketchedJob> jobs;
  records::RunPlan plan;
  Pins pins;
};

class SimulatedSite {
 public:
  // Without `syncs`, commits do not wait for the disk.
  SimulatedSite(const Path& data_dir, const RetentionSettings& settings, bool syncs);

  // Opens the database and loads the scheduler, as a start of the server does, and connects the
  // agents. Call it first.
  absl::Status Restart();
  // Submits a run, and takes it to its end.
  absl::StatusOr<RunId> Build(const SketchedRun& sketch);
  absl::Status Retry(RunId id, const SketchedRun& sketch, int job);
  // Prunes files, and then history until it has finished or `pause` says true.
  absl::StatusOr<DeletedHistory> Prune(const std::function<bool()>& pause = [] { return false; });
  absl::Status Write(const std::function<absl::Status(Database&)>& work);

  Readers& readers() { return *readers_; }
  BlobStore& blobs() { return blobs_; }
  Barrier& barrier() { return barrier_; }
  FileRetention& files() { return *files_; }
  HistoryRetention& history() { return *history_; }
  // How long each of retention's transactions has taken since the last call.
  std::vector<absl::Duration> TakeRetentionTimes() { return std::exchange(retention_times_, {}); }

  absl::Time now = absl::Now();

 private:
  using Event = std::function<absl::Status(LoopContext&)>;

  // Commits `first`, and then the answers to all the orders that follow from it.
  absl::Status Settle(const SketchedRun& sketch, Event first);
  absl::Status Prepare(const SketchedRun& sketch, const JobOrder& order, LoopContext& ctx);
  absl::StatusOr<Event> Finish(const std::string& agent, const v1::Assignment& assignment);

  const Path data_dir_;
  const RetentionSettings settings_;
  const bool syncs_;
  Packer packer_{MiB(32)};
  BlobStore blobs_;
  LogStore logs_;
  Barrier barrier_;
  std::unique_ptr<Database> database_;
  std::optional<Readers> readers_;
  std::optional<PersistentScheduler> scheduler_;
  std::optional<FileRetention> files_;
  std::optional<HistoryRetention> history_;
  std::vector<absl::Duration> retention_times_;
};

}  // namespace buildml::server

#endif  // TESTS_BENCH_YEAR_SITE_H_
