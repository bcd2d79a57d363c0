// Who or what starts a run.

#ifndef SERVER_PLAN_JOBS_SUBMITTER_H_
#define SERVER_PLAN_JOBS_SUBMITTER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace buildml::server {

// The holder of a token, who starts a run by hand.
struct Submitter {
  // The token's name. It is the run's actor and, unless the token is an admin's, names the scope of
  // its working trees.
  std::string name;
  bool is_admin = false;
  // Polled while the submission waits or works; true ends it with kCancelled.
  std::function<bool()> cancelled = [] { return false; };
};

// One pipeline of a registered repository, to be run because something happened.
struct RunEvent {
  std::string repository;
  std::string pipeline;  // The pipeline file's path.
  // The event's key under a pipeline's `on`, such as "push".
  std::string name;
  // In full: "refs/heads/…", "refs/tags/…", "refs/pull/N/head" or "refs/merge-requests/N/head".
  std::string ref;
  // The commit to build, in full; empty for the one that `ref` names now. It must be in the history
  // of a branch, or be what a tag names. It is fetched only if the mirror does not show that.
  std::string commit;
  std::map<std::string, std::string> params;
  // Values for the pipeline's `event` context. These names are members of it: action, base_ref and
  // head_ref (branches' short names), title, before, cron, type, pipeline, state, url, head_sha,
  // base_sha, prerelease, release_id and upload_url. Any other is read as `event.values.NAME`.
  std::map<std::string, std::string> values;
  int64_t pull_request = 0;
  // Whether the head of the pull request, or of each one in a merge queue's branch, is known to be
  // a branch of the repository itself. Without it, either kind of ref counts as a fork's.
  bool same_repository = false;
  // When set, the tip of a pull request's base branch. The run then builds the merge of `commit`
  // into it.
  std::string merge_into;
  // As in v1::Run.
  std::string status_name;
  std::vector<std::string> labels;
  std::string actor;
  // The name of the token that sent the event. Empty for a webhook, a poll or a schedule.
  std::string token;
  int64_t delivery_id = 0;
  // A second event with this key starts nothing, and gets the first one's run.
  std::string idempotency_key;
  // As in Submitter.
  std::function<bool()> cancelled = [] { return false; };
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_SUBMITTER_H_
