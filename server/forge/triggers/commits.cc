#include "server/forge/triggers/commits.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/plan/jobs/planning_budget.h"
#include "server/remotes/git_calls.h"
#include "server/storage/git/history.h"
#include "server/storage/git/queue_branch.h"

namespace buildml::server {
namespace {

constexpr size_t kMostPipelineFiles = 100;

// Returns the ref that holds the event's commit.
absl::StatusOr<std::string> FetchEventRef(const RepoRemote& remote, const v1::Event& event) {
  absl::Status fetched = remote.Update(event.ref());
  if (fetched.ok()) return event.ref();
  if (!absl::IsNotFound(fetched)) return fetched;
  // Falls back to the pull request's head branch, since a copy of a repository may lack the forge's
  // refs for pull requests.
  std::string branch = "refs/heads/" + event.pull_request().head_branch();
  if (!event.pull_request().same_repository() || !CheckRefName(branch).ok()) {
    return absl::NotFoundError(absl::StrCat(remote.url(), " has no ", event.ref()));
  }
  RETURN_IF_ERROR(remote.Update());
  return branch;
}

// `branch`, or the tag of the same short name if the mirror has only that.
absl::StatusOr<std::string> BranchOrTag(const git::Repository& mirror, const std::string& url,
                                        const std::string& branch) {
  const absl::string_view name = absl::StripPrefix(branch, "refs/heads/");
  const std::string tag = absl::StrCat("refs/tags/", name);
  ASSIGN_OR_RETURN(const std::vector<std::string> found, FindCommits(mirror, {branch, tag}));
  if (found[0].empty() != found[1].empty()) return found[0].empty() ? tag : branch;
  if (found[0].empty()) {
    return absl::NotFoundError(absl::StrCat(url, " has no ", branch, " and no ", tag));
  }
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(name), " is both a branch and a tag; write ", branch, " or ", tag));
}

}  // namespace

absl::StatusOr<EventCommit> LocateEvent(RemoteCalls& calls, Mirrors& mirrors, const v1::Repo& repo,
                                        const v1::Event& event,
                                        const Mirrors::Cancelled& cancelled) {
  const RepoRemote remote(calls, mirrors, repo, cancelled, RepoRemote::Tries::kOne);
  ASSIGN_OR_RETURN(std::string ref, FetchEventRef(remote, event));
  ASSIGN_OR_RETURN(git::Repository mirror, mirrors.Open(remote.mirror()));
  if (event.may_be_tag()) {
    ASSIGN_OR_RETURN(ref, BranchOrTag(mirror, remote.url(), ref));
  }
  const std::string held = MirroredRef(ref);
  ASSIGN_OR_RETURN(const std::vector<std::string> found,
                   FindCommits(mirror, {held, event.commit().empty() ? held : event.commit()}));
  EventCommit at = {.mirror = std::move(mirror), .commit = found[1], .tip = found[0]};
  if (at.tip.empty()) return absl::NotFoundError(absl::StrCat(remote.url(), " has no ", ref));
  if (event.may_be_tag() && ref != event.ref()) at.tag = ref;
  bool is_on_ref = at.commit == at.tip;
  if (!is_on_ref && !at.commit.empty() && !ref.starts_with("refs/tags/")) {
    // On a protected ref only first parents count, since merging a pull request vouches for its
    // result and not for each of its commits.
    const auto is_on = IsProtected(repo, ref) ? IsOnMainLine : IsInHistory;
    ASSIGN_OR_RETURN(is_on_ref, is_on(at.mirror, at.commit, at.tip));
  }
  if (!is_on_ref) {
    return absl::NotFoundError(absl::StrCat("commit ", event.commit().substr(0, 12), " is not on ",
                                            ref, ", which is at ", at.tip.substr(0, 12)));
  }
  RETURN_IF_ERROR(mirrors.Keep(remote.mirror(), {at.commit}));
  return at;
}

absl::StatusOr<std::string> TipOfBranch(const git::Repository& mirror, const std::string& branch) {
  if (!CheckRefName(branch).ok()) return "";
  ASSIGN_OR_RETURN(const std::vector<std::string> found,
                   FindCommits(mirror, {"refs/heads/" + branch}));
  return found[0];
}

std::string BaseBranchOf(const v1::Event& event) {
  const std::optional<QueueBranch> queue = ParseQueueBranch(event.ref());
  return queue ? queue->base : event.pull_request().base_branch();
}

pipeline::Event::Paths PathsOfEvent(const EventCommit& at, const v1::Repo& repo,
                                    const v1::Event& event) {
  const bool has_base = event.has_pull_request() || IsQueueBranch(event.ref());
  if (!has_base && !event.before().empty()) {
    return DifferingPaths(at.mirror, event.before(), at.commit);
  }
  // A pull request, a merge group or a new branch is compared with the point where it left its base
  // branch or the default branch.
  const absl::StatusOr<std::string> other =
      TipOfBranch(at.mirror, has_base ? BaseBranchOf(event) : repo.default_branch());
  if (!other.ok() || other->empty()) return std::nullopt;
  const std::optional<std::string> base = FindMergeBase(at.mirror, *other, at.commit);
  if (!base || *base == at.commit) return std::nullopt;
  return DifferingPaths(at.mirror, *base, at.commit);
}

absl::StatusOr<std::vector<std::string>> ListPipelineFiles(const git::Repository& mirror,
                                                           const std::string& commit) {
  ASSIGN_OR_RETURN(const std::string listed,
                   mirror.Git({"ls-tree", "-z", "--name-only", commit, "--", ".buildml/"}));
  std::vector<std::string> paths;
  for (const absl::string_view name : absl::StrSplit(listed, '\0', absl::SkipEmpty())) {
    std::string path = Printable(name);
    if (path != name || !(path.ends_with(".yml") || path.ends_with(".yaml"))) continue;
    if (paths.size() == kMostPipelineFiles) {
      return absl::OutOfRangeError(
          absl::StrCat(".buildml holds more than ", kMostPipelineFiles, " pipeline files"));
    }
    paths.push_back(std::move(path));
  }
  return paths;
}

absl::StatusOr<pipeline::Triggers> ReadPipelineTriggers(const git::Repository& mirror,
                                                        const std::string& commit,
                                                        const std::string& path,
                                                        const pipeline::Limits& limits) {
  const absl::StatusOr<std::string> text = mirror.ReadFile(commit, path, limits.file_size);
  if (absl::IsOutOfRange(text.status())) {
    return absl::InvalidArgumentError(
        absl::StrCat(text.status().message(), " (limits.pipeline_size)"));
  }
  RETURN_IF_ERROR(text.status());
  return pipeline::Triggers::Read(path, *text, limits);
}

absl::StatusOr<TriggersByFile> ReadAllTriggers(const git::Repository& mirror,
                                               const std::string& commit,
                                               const pipeline::Limits& limits, WorkBudget& budget,
                                               const WorkBudget::Cancelled& cancelled) {
  ASSIGN_OR_RETURN(const std::vector<std::string> paths, ListPipelineFiles(mirror, commit));
  TriggersByFile all;
  for (const std::string& path : paths) {
    absl::StatusOr<pipeline::Triggers> triggers = budget.Run(cancelled, [&] {
      WorkBudget::Allow(kTimePerPipelineFile);
      return ReadPipelineTriggers(mirror, commit, path, limits);
    });
    if (absl::IsCancelled(triggers.status())) return triggers.status();
    all.emplace(path, std::move(triggers));
  }
  return all;
}

}  // namespace buildml::server
