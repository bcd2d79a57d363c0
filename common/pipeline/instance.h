// The jobs of one run, as a tree: files called by cells, which call files in turn.

#ifndef COMMON_PIPELINE_INSTANCE_H_
#define COMMON_PIPELINE_INSTANCE_H_

#include <set>
#include <string>
#include <vector>

#include "common/pipeline/definition.h"
#include "common/pipeline/params.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

struct Instance;

// One use of a pipeline file: as the submitted file, or as called by `uses` with one caller's
// arguments.
struct Call {
  const PipelineFile* file = nullptr;
  const Instance* caller = nullptr;  // Null for the submitted file.
  Arguments arguments;
  // The arguments that are unknown until the caller's needs have ended.
  std::set<std::string> late;
  // Those of `late` that come from `needs`, and so may be read by a matrix.
  std::set<std::string> computed;
  // For each of the file's jobs, an instance for each row of its matrix.
  std::vector<std::vector<const Instance*>> jobs;
};

// One row of one job's matrix. It is a cell of the graph or, with `uses`, a range of them.
struct Instance {
  const JobDefinition* job = nullptr;
  const Call* call = nullptr;
  Value name;
  Value matrix;
  // For each of the job's needs, the instances that this one is paired with.
  std::vector<std::vector<const Instance*>> needs;
  const Call* callee = nullptr;
  // Whether no `if` can skip it: its own, a caller's, or that of a cell it waits for.
  bool sure_to_run = false;
  // It stands for all rows of a matrix that is not known yet, or is in a call that does.
  bool placeholder = false;
  // For a placeholder: the one whose matrix must be known first. Null if it computes its own.
  const Instance* leader = nullptr;
  // As Cell::unpaired, with its callers' too.
  std::vector<std::string> unpaired;
  int first_cell = 0;
  int end_cell = 0;
  // Whether its `if`, or a caller's, calls a status function.
  bool checks_status = false;
  // With `uses`, in ascending order: the cells of called jobs whose `if` calls a status function.
  // Their being skipped does not skip the jobs that need the caller.
  std::vector<int> optional_cells;
};

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_INSTANCE_H_
