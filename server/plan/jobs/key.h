// Keys: what makes two jobs the same job. No I/O.

#ifndef SERVER_PLAN_JOBS_KEY_H_
#define SERVER_PLAN_JOBS_KEY_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/scheduler/types.h"

namespace buildml::server {

// The names of the parts that stand for the run's own source.
inline constexpr char kSourcesPart[] = "sources";
inline constexpr char kCommitPart[] = "commit";
inline constexpr char kSnapshotPart[] = "snapshot of uncommitted changes";
inline constexpr char kTagsPart[] = "tags";

// Sets the plan's `parts` and `key` from its spec. `sources_digest` covers the files of the
// filtered checkouts, whose commits are left out. `more` are parts that the spec does not show.
void SetKey(records::ExecutionPlan& plan, const std::string& sources_digest,
            const std::set<std::string>& unkeyed,
            const std::map<std::string, std::string>& more = {});

struct Difference {
  std::string part;
  // For people.
  std::string text;
};

// The parts in which two plans differ.
std::vector<Difference> Differences(const records::ExecutionPlan& before,
                                    const records::ExecutionPlan& after);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_KEY_H_
