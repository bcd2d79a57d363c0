// One run and its jobs: their states, and what follows from each change.

#ifndef SERVER_SCHEDULER_RUN_H_
#define SERVER_SCHEDULER_RUN_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/scheduler/changes.h"

namespace buildml::server {

// Whether the job publishes or mirrors.
bool IsRelease(const records::JobRecord& job);

// Whether the jobs that need this one may run.
bool Passed(const v1::Job& job);

// The job's name and how it ended, as in "build, which failed".
std::string DescribeEnd(const v1::Job& job);

// The script time that JobRecord.expected_time assumes for a job with this history.
absl::Duration ExpectedRunTime(const records::Profile& profile);

// The reason of a placeholder that waits.
inline constexpr char kAwaitsMatrix[] = "its cells are not known until a matrix has been computed";

// By job name, the grown placeholders of its optional needs that have no cell for it. The job goes
// on needing those, since a matrix that is computed again may have one.
using Unpaired = std::map<std::string, std::vector<std::string>>;

// Whether the job was a cell of a computed matrix, and a retry has taken it away.
bool IsDropped(const v1::Job& job);

// The indices of a run's `size` jobs in the pipeline's order, in which each job comes after those
// that it needs. A placeholder's cells follow it.
std::vector<int> PipelineOrder(int size, absl::FunctionRef<const records::JobRecord&(int)> job);

// The most jobs of one run that a transaction stores where the others can wait for the next.
inline constexpr int kMostJobsStoredAtOnce = 256;

// A Run knows nothing of executions; Runs tells it their outcomes.
class Run {
 public:
  Run(records::RunRecord record, std::vector<records::JobRecord> jobs);

  RunId id() const { return RunId{record_.run().id()}; }
  const records::RunRecord& record() const { return record_; }
  const v1::Run& run() const { return record_.run(); }
  int size() const { return static_cast<int>(jobs_.size()); }
  // The indices of all jobs, replaced ones too, in PipelineOrder.
  const std::vector<int>& order() const { return order_; }
  const records::JobRecord& job(int index) const { return jobs_[index].record; }
  v1::JobState state(int index) const { return job(index).job().state(); }
  // How many jobs are PREPARING.
  int preparing() const { return preparing_; }
  // The expected time from the job's start to the end of the last job after it.
  absl::Duration remaining_path(int index) const { return jobs_[index].remaining_path; }

  // Edit and EditJob mark the record as changed. They are not for changing a job's state.
  records::RunRecord& Edit();
  records::JobRecord& EditJob(int index);
  // Marks every job as changed, so that all of a new run is stored.
  void EditAll();
  // Says that the jobs of a new run have been stored as they are, so that EditAll leaves them out.
  void NoteJobsStored() { are_jobs_stored_ = true; }

  // Starts the run, or restarts it after Reset.
  void Start(absl::Time now);
  // Moves a job to a state that is not final. EndJob is for the final ones.
  void SetState(int index, v1::JobState state, const std::string& reason);
  // Ends a job, readies or skips those after it, and ends the run with its last job.
  void EndJob(int index, v1::JobState state, const std::string& reason, absl::Time now);
  // Ends a job whose own `if` is false.
  void SkipByIf(int index, absl::Time now);
  // Replaces a placeholder that has computed `matrix`, and those that follow it, with their cells.
  // `grown` is as Prepared::Grown::jobs. Fails and changes nothing if they do not fit the run.
  absl::Status Grow(int placeholder, const std::string& matrix,
                    const std::vector<records::JobRecord>& grown, const Unpaired& unpaired,
                    absl::Time now);
  // `jobs`, and the cells of the placeholders among them, which may have grown since they were
  // named.
  std::vector<int> WithCells(std::vector<int> jobs) const;
  // Takes the jobs that have become PREPARING since the last call because their needs were met.
  std::vector<int> TakeReady() { return std::exchange(ready_, {}); }
  // Where very many jobs become PREPARING at once, most are not yet marked as changed.
  // StoreSomeReadyJobs marks the next of them, and RestoreReadyJobs readies those of a stored run
  // that never were.
  bool HasUnstoredJobs() const { return !unstored_.empty(); }
  void StoreSomeReadyJobs();
  void RestoreReadyJobs();

  // A job with a status function or optional needs is due once every job before it has ended,
  // however indirectly it needs it. DecideDueJobs readies or skips those that are.
  bool HasDueJobs() const;
  void DecideDueJobs(absl::Time now);
  // The jobs that have not ended, and that a WAITING job waits for.
  std::vector<int> AwaitedBy(int index) const;
  // Takes the jobs with `max_parallel` or `concurrency` that have ended since the last call.
  std::vector<int> TakeEndedTurns() { return std::exchange(ended_turns_, {}); }

  // The indices of the jobs in this job's `release_group`, itself included. Empty if it has no
  // group.
  const std::vector<int>& ReleaseGroupOf(int index) const;
  // Takes one release group in which a job's state has changed, and returns its jobs. Null if there
  // is none left.
  const std::vector<int>* TakeChangedReleaseGroup();
  // Whether the job has ended in a way that keeps the rest of its group from being released.
  bool BlocksReleaseGroup(int index) const;
  // Makes a job that is ready to be released wait for the rest of its group.
  void WaitForGroup(int index);
  bool WaitsForGroup(int index) const { return waiting_for_group_.contains(index); }
  // A job that waits for its release group when nothing can make progress, because every unfinished
  // job waits for its group or its needs. Nothing if the run is not stuck in that way.
  std::optional<int> DeadlockedJob() const;
  void StartRelease(int index, absl::Time now);

  // Sets jobs back to WAITING so that they run again: `chosen`, the jobs after them, the jobs
  // before them that did not pass or are in `expired`, and the unreleased jobs of the same release
  // groups. A placeholder among them loses its cells. Fails and changes nothing if one of these is
  // under way.
  absl::Status Reset(const std::vector<int>& chosen, const std::set<int>& expired);

  void TakeChanges(Changes& changes);

 private:
  struct Job {
    records::JobRecord record;
    std::vector<int> dependents;
    // The number of needs that are not settled.
    int unmet = 0;
    // The job publishes or mirrors, or a job that does comes after it.
    bool leads_to_release = false;
    // The last result of IsLeftOut.
    bool left_out = false;
    absl::Duration remaining_path;
    // The number of needs that are not over; see IsOver.
    int open_needs = 0;
    // Known once there are none: a job before this one that is a fault, and one that was skipped
    // and is not optional. Either also holds back the jobs after a job that ran in spite of it.
    std::optional<int> fault_before;
    std::optional<int> skip_before;
    // For a placeholder that has grown: the jobs that have taken its place.
    std::vector<int> cells;
    // For a placeholder that has not: the groups besides its own that its cells may join. It is a
    // member of each, so that none is released without them.
    std::vector<std::string> other_release_groups;
    // For such a placeholder too: the jobs that only its cells may need, which its record has in
    // `optional_needs` and not in `needs`. They do not hold it back, but it is not over until they
    // are. `later_dependents` are the same edges, from their other end.
    std::vector<int> later_needs;
    std::vector<int> later_dependents;
  };
  struct Merge;

  // Works out all that follows from the records: the order, edges, release groups and counts.
  void Link();
  absl::StatusOr<Merge> PlanMerge(const std::vector<records::JobRecord>& grown) const;
  void AddCells(const std::vector<records::JobRecord>& grown, const Merge& merge);
  // Takes away the cells of the placeholders in `reset`, all of whose jobs have been reset.
  void DropCells(const std::set<int>& reset);
  void LinkLaterNeeds(int index);
  void JoinReleaseGroups(int placeholder);

  // Whether the job is decided by DecideDueJobs, and not as each of its needs ends.
  bool IsDecidedLast(int index) const;
  bool IsOptional(int need, int index) const;
  // Whether the job has ended, and so have all before it. A job that is skipped or cancelled can
  // end before its needs.
  bool IsOver(int index) const;
  // Whether the job failed, was cancelled, or should have been released and was not.
  bool IsFault(int index) const;
  // Whether the job, which must be over, was skipped with no fault to account for it.
  bool IsHarmlessSkip(int index) const;
  // Whether `need` keeps the job at `index`, which is due, from being prepared.
  bool HoldsBack(int need, int index) const;
  // The job's needs, and its later ones.
  std::vector<int> JobsBefore(int index) const;
  // Sets `open_needs` and what follows from it, which must be set for the job's needs.
  void CountOpenNeeds(int index);
  void OnNeedsOver(int index);
  // Updates `open_needs` of the jobs after one that has just ended.
  void PassOnEnd(int index);

  // Whether the job at `need` has ended well enough for the job at `index`, which needs it, to run.
  bool IsMet(int need, int index) const;
  // Whether `need` is met, or was skipped on purpose (see IsLeftOut) and the job at `index` leads
  // to a release. Such a job is skipped only once all its needs have ended, to tell whether it lost
  // all cells of a needed job or only some.
  bool IsSettled(int need, int index) const;
  // Whether a job that leads to a release was skipped on purpose, and so does not block its group:
  // on its own account, as by its `if`, or because all the cells that it needs of some job are left
  // out. Losing only some cells does not count, as that would publish part of a release.
  // A job that ran by its status function in spite of such a loss passes it on, and counts too.
  bool IsLeftOut(int index) const;
  bool LacksWholeJob(int index) const;
  std::vector<int> UnreleasedWith(int index) const;
  void Recount();
  void Count(const v1::Job& job, int sign);
  void Finish(int index, v1::JobState state, const std::string& reason, absl::Time now);
  // Starts preparing a job whose needs are all settled, or skips it if one is not met.
  void ReadyOrSkip(int index, absl::Time now);
  void MakeReady(int index);
  std::string SkipReason(int need, int index) const;
  void EndIfDone(absl::Time now);
  std::set<int> ResetClosure(const std::vector<int>& chosen, const std::set<int>& expired) const;

  records::RunRecord record_;
  std::vector<Job> jobs_;
  std::vector<int> order_;
  int waiting_ = 0;
  int preparing_ = 0;
  std::map<std::string, std::vector<int>> release_groups_;
  std::set<std::string> changed_release_groups_;
  std::set<int> waiting_for_group_;
  std::vector<int> ready_;
  std::set<int> due_;
  std::vector<int> ended_turns_;
  bool changed_ = false;
  std::set<int> changed_jobs_;
  bool are_jobs_stored_ = false;
  std::vector<int> unstored_;
};

// The reason that a job shows while the server carries out its release.
std::string ReleaseReason(const records::JobRecord& record);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_RUN_H_
