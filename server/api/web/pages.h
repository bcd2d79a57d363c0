// The pages. They only draw what they are given.

#ifndef SERVER_API_WEB_PAGES_H_
#define SERVER_API_WEB_PAGES_H_

#include <string>
#include <vector>

#include "buildml/v1/fleet.pb.h"
#include "server/api/web/layout.h"
#include "server/api/web/parts.h"

namespace buildml::server::web {

// `repository` is the filter, if any. `has_more`: there are older runs than the last of these.
Page RunsPage(const View& view, const std::vector<v1::Run>& runs, const std::string& repository,
              bool has_more);
Page AgentsPage(const View& view, const std::vector<v1::Agent>& agents);
Page RunPage(const View& view, const v1::Run& run, const Jobs& jobs);
// `attempt` is the number of the attempt whose log is shown. Zero: the job's main attempt.
Page JobPage(const View& view, const v1::Run& run, const v1::ExplainJobResponse& explained,
             int64_t attempt);

}  // namespace buildml::server::web

#endif  // SERVER_API_WEB_PAGES_H_
