// The groups of GitHub's merge queue: whose code one holds, and whether it still exists.

#ifndef SERVER_FORGE_TRIGGERS_MERGE_GROUPS_H_
#define SERVER_FORGE_TRIGGERS_MERGE_GROUPS_H_

#include <string>
#include <vector>

#include "server/forge/triggers/commits.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Whether every pull request in the merge queue's branch `ref` is known to be the repository's own.
// A group holds its own pull request and those of the groups ahead of it, back to the base branch.
absl::StatusOr<bool> HoldsOnlyOwnPullRequests(Readers& readers, const std::string& repository,
                                              const EventCommit& at, std::string ref);

// The commit of the group that an event with `deleted` has destroyed. Empty if it is not known.
const std::string& CommitOfDestroyedGroup(const v1::Event& event);

// Whether one of `others`, the deliveries for its ref, has destroyed the group of `delivery` since.
bool WasGroupDestroyed(const std::vector<v1::Delivery>& others, const v1::Delivery& delivery);

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_MERGE_GROUPS_H_
