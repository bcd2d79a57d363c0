// Where a run's jobs go in its grids and on its timeline.

#ifndef SERVER_API_WEB_LAYOUT_H_
#define SERVER_API_WEB_LAYOUT_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "server/scheduler/types.h"

namespace buildml::server::web {

using Jobs = std::vector<records::JobRecord>;

// The cells of one job. Its last axis runs across, and the others down.
struct Grid {
  std::string name;
  // Such as "python=3.10", in pipeline order. A job with one axis has the one row "", and a job
  // with no matrix the one column "" too.
  std::vector<std::string> rows;
  std::vector<std::string> columns;
  // Job indices, by the positions of their row and column. Excluded cells are absent.
  std::map<std::pair<size_t, size_t>, int> cells;
};

std::vector<Grid> GridsOf(const Jobs& jobs);

// The jobs that have decided how long the run takes, first to last: the one that ended last, or is
// still going, then the need of it that ended last, and so on.
std::vector<int> CriticalPath(const Jobs& jobs);

}  // namespace buildml::server::web

#endif  // SERVER_API_WEB_LAYOUT_H_
