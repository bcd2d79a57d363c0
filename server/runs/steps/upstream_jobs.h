// The ended jobs that a planner reads while it prepares those after them.

#ifndef SERVER_RUNS_STEPS_UPSTREAM_JOBS_H_
#define SERVER_RUNS_STEPS_UPSTREAM_JOBS_H_

#include <map>

#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Reads each job once for as long as there is room, since many cells may need it. Not thread-safe.
class UpstreamJobs {
 public:
  // `room` bounds the memory of the jobs that one job needs. It holds half as much again at most.
  UpstreamJobs(Readers& readers, RunId run, Bytes room)
      : readers_(readers), run_(run), room_(room) {}

  // Call it before each job is prepared. What Get has returned is valid until then.
  void BeginJob();
  absl::StatusOr<const v1::Job*> Get(int index);

 private:
  Readers& readers_;
  const RunId run_;
  const Bytes room_;
  std::map<int, v1::Job> jobs_;
  Bytes held_;
  Bytes held_before_job_;
};

}  // namespace buildml::server

#endif  // SERVER_RUNS_STEPS_UPSTREAM_JOBS_H_
