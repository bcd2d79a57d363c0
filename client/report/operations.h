// Agents, repositories, secrets and results, for people. Every text that comes back is printable.

#ifndef CLIENT_REPORT_OPERATIONS_H_
#define CLIENT_REPORT_OPERATIONS_H_

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "buildml/v1/cache.pb.h"
#include "buildml/v1/fleet.pb.h"
#include "buildml/v1/repos.pb.h"
#include "buildml/v1/secrets.pb.h"
#include "client/terminal/table.h"

namespace buildml::client {

std::string AgentsText(const std::vector<v1::Agent>& agents, const Canvas& canvas);
std::string DemandText(const std::vector<v1::Demand>& demands, absl::Time now,
                       const Canvas& canvas);
std::string ReposText(const std::vector<v1::Repo>& repos, const Canvas& canvas);
std::string SecretsText(const std::vector<v1::Secret>& secrets, absl::Time now,
                        const Canvas& canvas);
std::string ResultsText(const std::vector<v1::Result>& results, absl::Time now,
                        const Canvas& canvas);
// One result, with the parts of its key, its images and its files.
std::string ResultText(const v1::Result& result, absl::Time now, const Canvas& canvas);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_OPERATIONS_H_
