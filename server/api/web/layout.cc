#include "server/api/web/layout.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "server/scheduler/run.h"

namespace buildml::server::web {
namespace {

struct CellName {
  std::string job;
  std::string row;
  std::string column;
};

// "build[a=1,b=2,c=3]" is the column "c=3" of the row "a=1,b=2", and "call[a=1]/build" is a cell of
// "call/build". A value may hold commas.
CellName SplitCellName(absl::string_view name) {
  const size_t open = name.rfind('[');
  const size_t close = name.rfind(']');
  if (close == absl::string_view::npos || open > close) return {.job = std::string(name)};
  const std::string job = absl::StrCat(name.substr(0, open), name.substr(close + 1));
  const std::string axes(name.substr(open + 1, close - open - 1));
  const size_t comma = axes.rfind(',', axes.rfind('='));
  if (comma == std::string::npos) return {.job = job, .column = axes};
  return {.job = job, .row = axes.substr(0, comma), .column = axes.substr(comma + 1)};
}

using Positions = absl::flat_hash_map<std::string, size_t>;

size_t PositionIn(std::vector<std::string>& labels, Positions& known, const std::string& label) {
  const auto [found, is_new] = known.try_emplace(label, labels.size());
  if (is_new) labels.push_back(label);
  return found->second;
}

// A key that sorts jobs by how late they end. Unfinished jobs come last, and of those the one
// queued first is latest. Nullopt for a job that has taken none of the run's time: one that waits
// for others, or was skipped or cancelled before it was queued.
std::optional<std::pair<absl::Time, absl::Duration>> Lateness(const v1::Job& job) {
  if (job.state() == v1::JOB_STATE_WAITING || job.replaced()) return std::nullopt;
  if (!HasEnded(job.state())) {
    const absl::Time since =
        job.has_queue_time() ? FromProto(job.queue_time()) : absl::InfiniteFuture();
    return std::pair(absl::InfiniteFuture(), absl::UnixEpoch() - since);
  }
  const bool never_began = job.state() == v1::JOB_STATE_SKIPPED ||
                           (job.state() == v1::JOB_STATE_CANCELLED && !job.has_queue_time());
  if (never_began || !job.has_end_time()) return std::nullopt;
  return std::pair(FromProto(job.end_time()), absl::ZeroDuration());
}

std::optional<int> Latest(const Jobs& jobs, const std::vector<int>& among) {
  std::optional<int> latest;
  for (const int index : among) {
    const auto lateness = Lateness(jobs[index].job());
    if (lateness && (!latest || lateness >= Lateness(jobs[*latest].job()))) latest = index;
  }
  return latest;
}

}  // namespace

std::vector<Grid> GridsOf(const Jobs& jobs) {
  std::vector<Grid> grids;
  Positions grid_of;
  std::vector<std::pair<Positions, Positions>> known;
  const auto job_at = [&jobs](int index) -> const auto& { return jobs[index]; };
  for (const int index : PipelineOrder(static_cast<int>(jobs.size()), job_at)) {
    const records::JobRecord& record = jobs[index];
    if (record.job().replaced()) continue;
    const CellName name = SplitCellName(record.job().name());
    const auto [found, is_new] = grid_of.try_emplace(name.job, grids.size());
    if (is_new) {
      grids.push_back({.name = name.job});
      known.emplace_back();
    }
    Grid& grid = grids[found->second];
    auto& [rows, columns] = known[found->second];
    grid.cells[{PositionIn(grid.rows, rows, name.row),
                PositionIn(grid.columns, columns, name.column)}] = record.job().index();
  }
  return grids;
}

std::vector<int> CriticalPath(const Jobs& jobs) {
  std::vector<int> among(jobs.size());
  std::iota(among.begin(), among.end(), 0);
  std::vector<int> path;
  while (const std::optional<int> latest = Latest(jobs, among)) {
    path.push_back(*latest);
    among.assign(jobs[*latest].needs().begin(), jobs[*latest].needs().end());
  }
  std::reverse(path.begin(), path.end());
  return path;
}

}  // namespace buildml::server::web
