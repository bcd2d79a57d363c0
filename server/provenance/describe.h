// From the server's records to what a statement says. No I/O.

#ifndef SERVER_PROVENANCE_DESCRIBE_H_
#define SERVER_PROVENANCE_DESCRIBE_H_

#include "buildml/store/v1/records.pb.h"
#include "common/provenance/statement.h"
#include "server/scheduler/types.h"

namespace buildml::server {

// Only what can never change once a job has succeeded goes in, so a statement is the same whenever
// it is asked for. One for a job that did not succeed has no subjects.

// The statement for an execution. `run` is the run that started it, which need not be the one asked
// about.
provenance::Statement DescribeBuild(const v1::Run& run, const records::RunPlan& run_plan,
                                    const records::ExecutionPlan& plan,
                                    const records::ExecutionRecord& execution);

// The statement for a job with no execution. Of those, only a `mirror` job has subjects.
provenance::Statement DescribeMirror(const v1::Run& run, const records::RunPlan& run_plan,
                                     const records::JobRecord& job);

// The statement for a job that published files, or took its result from another job's build. Its
// subjects are those files and images, and it is not `built`.
provenance::Statement DescribeUse(const v1::Run& run, const records::RunPlan& run_plan,
                                  const records::JobRecord& job);

}  // namespace buildml::server

#endif  // SERVER_PROVENANCE_DESCRIBE_H_
