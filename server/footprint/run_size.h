// Estimates of the memory that a run takes.

#ifndef SERVER_FOOTPRINT_RUN_SIZE_H_
#define SERVER_FOOTPRINT_RUN_SIZE_H_

#include <string>
#include <vector>

#include "server/scheduler/run.h"

namespace buildml::server {

struct RunSize {
  static RunSize Of(const records::RunRecord& run, const std::vector<records::JobRecord>& jobs);
  static RunSize Of(const Run& run);

  // The memory that is set aside for the run until it ends.
  Bytes Reserved() const;
  // The part of Reserved that is for what its jobs turn out to hold once they are prepared.
  Bytes Allowance() const;
  // The memory that it takes now, outlines aside.
  Bytes InUse() const;
  // For people, as in "its 10000 jobs (39 MiB)".
  std::string LargestPart() const;

  int64_t jobs = 0;
  // Those of the jobs that have ended or wait for others, and so have no execution in memory.
  int64_t idle_jobs = 0;
  int64_t needs = 0;
  // Names, groups, messages and the like.
  Bytes texts;
  // The planner's copy of the pipeline, expanded.
  Bytes graph;
  // Whether a job has yet to be prepared. If none has, the planner is gone.
  bool has_planner = false;
};

// Whose share of the memory a run counts against, as in "the token \"ci\"".
std::string OwnerOf(const records::RunRecord& run);

}  // namespace buildml::server

#endif  // SERVER_FOOTPRINT_RUN_SIZE_H_
