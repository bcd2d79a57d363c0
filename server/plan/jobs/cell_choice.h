// Choosing cells by name, for --only and --hold, when some are not known until the run.

#ifndef SERVER_PLAN_JOBS_CELL_CHOICE_H_
#define SERVER_PLAN_JOBS_CELL_CHOICE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/pipeline/pipeline.h"

namespace buildml::server {

// The indices of the cells that `selector` matches, and of the placeholders whose cells it may turn
// out to match. If there are none, the error is that of SelectJobs.
absl::StatusOr<std::vector<int>> SelectCells(const std::vector<pipeline::Cell>& cells,
                                             const std::string& selector);

// By cell, whether a new run has it: the cells that `only` names and those they need, or all of
// them when it is empty.
absl::StatusOr<std::vector<bool>> ChooseCells(const std::vector<pipeline::Cell>& cells,
                                              const std::vector<std::string>& only);

// As ChooseCells, for the grown graph of a run whose jobs have the names `present`. It keeps those,
// and adds only cells that take the place of one of them.
absl::StatusOr<std::vector<bool>> ChooseGrownCells(const std::vector<pipeline::Cell>& cells,
                                                   const std::vector<std::string>& only,
                                                   const std::vector<std::string>& present);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_CELL_CHOICE_H_
