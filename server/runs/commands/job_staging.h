// Storing the jobs of a large run a few at a time, so that no transaction keeps others waiting.

#ifndef SERVER_RUNS_COMMANDS_JOB_STAGING_H_
#define SERVER_RUNS_COMMANDS_JOB_STAGING_H_

#include "server/loop/loop.h"

namespace buildml::server {

// On destruction it deletes the jobs, unless their run has been committed. Not for the loop's
// thread.
class JobStaging {
 public:
  explicit JobStaging(Loop& loop) : loop_(loop) {}
  JobStaging(const JobStaging&) = delete;
  JobStaging& operator=(const JobStaging&) = delete;
  ~JobStaging();

  // Stores the jobs of a new run and gives it its id, unless one transaction can take them all.
  // ReserveRun keeps that id.
  absl::Status Stage(Run& run);

 private:
  Loop& loop_;
  RunId id_{};
};

}  // namespace buildml::server

#endif  // SERVER_RUNS_COMMANDS_JOB_STAGING_H_
