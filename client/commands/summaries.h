// Fetching the summaries that jobs wrote.

#ifndef CLIENT_COMMANDS_SUMMARIES_H_
#define CLIENT_COMMANDS_SUMMARIES_H_

#include <string>
#include <vector>

#include "client/remote/server.h"
#include "client/terminal/table.h"

namespace buildml::client {

// The job's summary, which is not yet printable. Empty if it has none.
absl::StatusOr<std::string> FetchSummary(const Server& server, const v1::Job& job);

// The job's whole summary under a heading, or why it cannot be had. Empty if it has none.
std::string WholeSummaryText(const Server& server, const v1::Job& job, const Canvas& canvas);
// The same for the first lines of the first few summaries of a run.
std::string SummariesText(const Server& server, const std::vector<v1::Job>& jobs,
                          const Canvas& canvas);

}  // namespace buildml::client

#endif  // CLIENT_COMMANDS_SUMMARIES_H_
