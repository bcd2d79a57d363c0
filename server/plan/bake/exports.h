// Where the results and the cache of a bake target go.

#ifndef SERVER_PLAN_BAKE_EXPORTS_H_
#define SERVER_PLAN_BAKE_EXPORTS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/plan/bake/bake.h"
#include "server/plan/bake/entries.h"

namespace buildml::server {

// Fills in the target's tags, repository, image attributes and file outputs. Here and in SetCaches,
// each setting that is left out adds to `warnings`.
absl::Status SetOutputs(const std::vector<std::string>& tags, std::vector<Attributes> outputs,
                        EvaluatedTarget& evaluated, std::vector<std::string>& warnings);

void SetCaches(const std::vector<Attributes>& imports, const std::vector<Attributes>& exports,
               v1::BakeTarget& target, std::vector<std::string>& warnings);

}  // namespace buildml::server

#endif  // SERVER_PLAN_BAKE_EXPORTS_H_
