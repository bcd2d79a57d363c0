// The sections of a job's page for its tests and its summary.

#ifndef SERVER_API_WEB_REPORT_SECTIONS_H_
#define SERVER_API_WEB_REPORT_SECTIONS_H_

#include <string>

#include "buildml/v1/work.pb.h"
#include "server/api/web/html.h"

namespace buildml::server::web {

Html TestsSection(const v1::TestReport& report);
// Shows the Markdown as text, since a job's links and images are not to be trusted.
Html SummarySection(const std::string& markdown);

}  // namespace buildml::server::web

#endif  // SERVER_API_WEB_REPORT_SECTIONS_H_
