// What the status functions in a job's `if` mean for the graph, before anything has run.

#ifndef COMMON_PIPELINE_JOB_STATUS_H_
#define COMMON_PIPELINE_JOB_STATUS_H_

#include <vector>

#include "common/pipeline/expression.h"
#include "common/pipeline/instance.h"

namespace buildml::pipeline {

// Whether `condition` calls the status function `function`.
bool Calls(const Value& condition, Operation function);

// Whether the cell may run in a cancelled run: its `if` or a caller's calls a status function, and
// each that does can be true then. A job that publishes or mirrors never does.
bool OutlivesCancel(const Instance& cell);

// The value of Instance::optional_cells for the caller of `call`, which must be expanded.
std::vector<int> OptionalCellsOf(const Call& call);

// Whether `cell`, one of those of `upstream`, may be skipped without skipping a job that has `need`
// for it.
bool IsOptional(const Need& need, const Instance& upstream, int cell);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_JOB_STATUS_H_
