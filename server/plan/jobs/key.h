// Keys: what makes two jobs the same job. No I/O.

#ifndef SERVER_PLAN_JOBS_KEY_H_
#define SERVER_PLAN_JOBS_KEY_H_

#include <string>
#include <vector>

#include "server/plan/jobs/job_description.h"
#include "server/scheduler/types.h"

namespace buildml::server {

// The names of the parts that stand for the run's own source.
inline constexpr char kSourcesPart[] = "sources";
inline constexpr char kCommitPart[] = "commit";
inline constexpr char kSnapshotPart[] = "snapshot of uncommitted changes";
inline constexpr char kTagsPart[] = "tags";

struct JobKey {
  // ExecutionPlan.key: the SHA-256 of all the parts.
  std::string digest;
  // The parts by name, as they are shown: a long value is replaced by its digest.
  google::protobuf::RepeatedPtrField<v1::KeyPart> parts;
};

JobKey KeyOf(const JobDescription& job);

struct Difference {
  std::string part;
  // The difference in words, such as "env CC was removed".
  std::string text;
};

// The parts in which two plans differ.
std::vector<Difference> Differences(const records::ExecutionPlan& before,
                                    const records::ExecutionPlan& after);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_KEY_H_
