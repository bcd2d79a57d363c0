// Runs and their jobs, for people. Every text that comes back is printable.

#ifndef CLIENT_REPORT_RUNS_H_
#define CLIENT_REPORT_RUNS_H_

#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "buildml/v1/runs.pb.h"
#include "client/terminal/table.h"

namespace buildml::client {

// The client's picture of a run, built from the changes that the server sends.
struct RunView {
  // Applies `change` to this view, and returns the part of it that differed from the view.
  v1::WatchRunResponse Apply(const v1::WatchRunResponse& change);

  // The job that Apply has been given with this Job::index, or null.
  const v1::Job* Find(int index) const;

  v1::Run run;
  std::vector<v1::Job> jobs;  // In the pipeline's order, and without those that were replaced.

  // Apply's own records: the places in `jobs` by Job::index, and the index of each placeholder that
  // it has seen, by name.
  std::map<int, size_t> places = {};
  std::map<std::string, int> placeholders = {};
};

// The run's ref and commit, such as "main@1a2b3c4d+changes".
std::string SourcePhrase(const v1::Run& run);

// A line such as "run 12 failed in 4m: 3 jobs, 2 succeeded, 1 failed", and then the run's reason.
std::string RunSummary(const v1::Run& run, absl::Time now, const Canvas& canvas);

// Progress lines for output that cannot be redrawn: one for each state or reason in `change` that
// differs from `before`.
std::string ChangeLines(const RunView& before, const v1::WatchRunResponse& change);

// The lines of a JobsFrame that are not jobs: a title and headings above, and counts below.
inline constexpr size_t kFrameOverhead = 3;

// A table that fits the canvas. If not all jobs do, those that most need watching are kept.
std::vector<std::string> JobsFrame(const RunView& view, absl::Time now, const Canvas& canvas);

std::string ShowText(const RunView& view, absl::Time now, const Canvas& canvas);
std::string RunsText(const std::vector<v1::Run>& runs, absl::Time now, const Canvas& canvas);
std::string PlanText(const v1::PlanRunResponse& plan, const Canvas& canvas);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_RUNS_H_
