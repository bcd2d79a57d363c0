// Checking an event against the repository, and reading what its commit holds.

#ifndef SERVER_FORGE_TRIGGERS_COMMITS_H_
#define SERVER_FORGE_TRIGGERS_COMMITS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "buildml/v1/triggers.pb.h"
#include "common/base/work_budget.h"
#include "common/pipeline/triggers.h"
#include "server/remotes/remote_calls.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// A commit that is known to be on its event's ref.
struct EventCommit {
  git::Repository mirror;
  std::string commit;
  // The commit that the ref names now.
  std::string tip;
  // The tag that the event's short name has turned out to stand for, as a full ref. Else empty.
  std::string tag;
};

// Fetches the event's ref, in one try, and finds its commit. kNotFound if the ref is missing or the
// commit is not on it.
absl::StatusOr<EventCommit> LocateEvent(RemoteCalls& calls, Mirrors& mirrors, const v1::Repo& repo,
                                        const v1::Event& event,
                                        const Mirrors::Cancelled& cancelled);

// The files that a push, a pull request or a merge group changes, if that can be told.
pipeline::Event::Paths PathsOfEvent(const EventCommit& at, const v1::Repo& repo,
                                    const v1::Event& event);

// The short name of the branch that the event's pull request or merge group would be merged into.
// Empty for any other event.
std::string BaseBranchOf(const v1::Event& event);

// The commit at the tip of `branch`. Empty if the mirror has no such branch.
absl::StatusOr<std::string> TipOfBranch(const git::Repository& mirror, const std::string& branch);

// The .yml and .yaml files directly in .buildml. kOutOfRange if there are too many.
absl::StatusOr<std::vector<std::string>> ListPipelineFiles(const git::Repository& mirror,
                                                           const std::string& commit);
// A fault in the file is kInvalidArgument.
absl::StatusOr<pipeline::Triggers> ReadPipelineTriggers(const git::Repository& mirror,
                                                        const std::string& commit,
                                                        const std::string& path,
                                                        const pipeline::Limits& limits);

// The result of ReadPipelineTriggers for each pipeline file of a commit, by path. Once `budget` is
// spent, its refusal is the result for each file that is left.
using TriggersByFile = std::map<std::string, absl::StatusOr<pipeline::Triggers>>;
absl::StatusOr<TriggersByFile> ReadAllTriggers(const git::Repository& mirror,
                                               const std::string& commit,
                                               const pipeline::Limits& limits, WorkBudget& budget,
                                               const WorkBudget::Cancelled& cancelled);

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_COMMITS_H_
