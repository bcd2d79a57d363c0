#include "server/forge/triggers/merge_groups.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/forge/triggers/pull_requests.h"
#include "server/storage/db/deliveries.h"
#include "server/storage/git/history.h"
#include "server/storage/git/queue_branch.h"

namespace buildml::server {
namespace {

// GitHub builds at most 100 groups of a queue at once.
constexpr int kLongestQueue = 200;

}  // namespace

absl::StatusOr<bool> HoldsOnlyOwnPullRequests(Readers& readers, const std::string& repository,
                                              const EventCommit& at, std::string ref) {
  std::string commit = at.commit;
  for (int ahead = 0; ahead < kLongestQueue; ++ahead) {
    const std::optional<QueueBranch> group = ParseQueueBranch(ref);
    if (!group || group->pull_request == 0) return false;
    ASSIGN_OR_RETURN(const std::vector<v1::Delivery> deliveries,
                     readers.Get(DeliveriesOfRef, repository,
                                 absl::StrCat("refs/pull/", group->pull_request, "/head")));
    if (!IsOwnPullRequest(deliveries)) return false;
    ASSIGN_OR_RETURN(const std::vector<std::string> found,
                     FindCommits(at.mirror, {group->parent, "refs/heads/" + group->base}));
    const std::string& parent = found[0];
    const std::string& base = found[1];
    if (parent.empty() || base.empty()) return false;
    ASSIGN_OR_RETURN(const bool is_on_parent, IsInHistory(at.mirror, parent, commit));
    if (!is_on_parent) return false;
    ASSIGN_OR_RETURN(const bool is_first, IsInHistory(at.mirror, parent, base));
    if (is_first) return true;
    ASSIGN_OR_RETURN(const std::vector<std::string> earlier,
                     at.mirror.GitLines({"for-each-ref", "--format=%(refname)",
                                         "--points-at=" + parent, kQueueBranchPrefix}));
    if (earlier.size() != 1) return false;
    ref = earlier.front();
    commit = parent;
  }
  return false;
}

const std::string& CommitOfDestroyedGroup(const v1::Event& event) {
  return event.kind() == v1::EVENT_KIND_PUSH ? event.before() : event.commit();
}

bool WasGroupDestroyed(const std::vector<v1::Delivery>& others, const v1::Delivery& delivery) {
  // The commits are compared because a pull request that is queued again can get the same branch.
  return std::ranges::any_of(others, [&delivery](const v1::Delivery& other) {
    return other.id() > delivery.id() && other.event().deleted() &&
           CommitOfDestroyedGroup(other.event()) == delivery.event().commit();
  });
}

}  // namespace buildml::server
