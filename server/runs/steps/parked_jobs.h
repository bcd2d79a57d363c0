// The jobs of one run that have been set aside until remotes answer.

#ifndef SERVER_RUNS_STEPS_PARKED_JOBS_H_
#define SERVER_RUNS_STEPS_PARKED_JOBS_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/plan/jobs/planning_calls.h"
#include "server/scheduler/changes.h"

namespace buildml::server {

// A job to be prepared, with the calls that its earlier passes made.
struct DueJob {
  JobOrder order;
  PlanningCalls::Tickets tickets;
};

// A job's wait that has become worth showing, or has changed.
struct JobWait {
  std::string Reason() const;

  JobOrder order;
  std::shared_ptr<const RemoteCalls::Ticket> ticket;
  std::optional<absl::Time> paused_until;
};

// Dropping a job withdraws the calls that no other job holds. Not thread-safe.
class ParkedJobs {
 public:
  bool empty() const { return jobs_.empty(); }

  void Add(DueJob job);
  void DropJob(int index) { jobs_.erase(index); }
  // Drops the job of `order`, unless it is here for a later one.
  void Drop(const JobOrder& order);
  // Moves the jobs whose calls are all done to `due`, and adds the others' new waits to `waits`.
  void Review(std::vector<DueJob>& due, std::vector<JobWait>& waits);

 private:
  struct Entry {
    DueJob job;
    JobWait shown;
  };

  std::map<int, Entry> jobs_;
};

}  // namespace buildml::server

#endif  // SERVER_RUNS_STEPS_PARKED_JOBS_H_
