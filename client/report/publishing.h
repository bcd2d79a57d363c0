// Indexes, their files, and what a run published, as printable text.

#ifndef CLIENT_REPORT_PUBLISHING_H_
#define CLIENT_REPORT_PUBLISHING_H_

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "buildml/v1/indexes.pb.h"
#include "buildml/v1/runs.pb.h"
#include "client/terminal/table.h"

namespace buildml::client {

std::string IndexesText(const std::vector<v1::Index>& indexes, absl::Time now,
                        const Canvas& canvas);
std::string IndexFilesText(const std::vector<v1::IndexFile>& files, absl::Time now,
                           const Canvas& canvas);
std::string IndexUpdateText(const v1::UpdateIndexRequest& request,
                            const v1::UpdateIndexResponse& response, absl::Time now,
                            const Canvas& canvas);

// One sentence for each kind of place that a yank did not reach.
std::vector<std::string> OtherCopiesLines(const v1::YankIndexFilesResponse& response);

// A table after an empty line, or nothing if the jobs have no publication.
std::string PublicationsText(const std::vector<v1::Job>& jobs, const Canvas& canvas);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_PUBLISHING_H_
