// Working out which source a job gets.

#ifndef SERVER_PLAN_JOBS_WORKSPACE_H_
#define SERVER_PLAN_JOBS_WORKSPACE_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/plan/jobs/checkout_files.h"
#include "server/plan/jobs/plan_deps.h"
#include "server/plan/jobs/run_pins.h"
#include "server/storage/git/trees.h"

namespace buildml::server {

// Workspaces serves the jobs of one run. It is not thread-safe, and borrows its constructor's
// arguments except `run`.
class Workspaces {
 public:
  Workspaces(const PlanDeps& deps, const v1::Run& run, const records::RunPlan& plan, RunPins& pins);

  // Sets the spec's `checkouts` and `sources`, and returns the digest of the files that `sources`
  // selects, which is empty if it has none. It fetches the LFS files that the job gets.
  absl::StatusOr<std::string> AddCheckouts(const pipeline::Job& job, v1::JobSpec& spec);
  // The error that AddCheckouts would give for `sources`, where no remote has to be asked to know
  // it.
  absl::Status CheckSources(const pipeline::Job& job);
  // A file of one of the spec's checkouts or else of the run's source. With `in_workspace`, it
  // must be among those that the job gets.
  absl::StatusOr<std::string> ReadFile(const v1::JobSpec& spec, const std::string& path,
                                       bool in_workspace);
  // Evaluates the expression hashFiles(patterns).
  absl::StatusOr<std::string> HashFiles(const std::vector<std::string>& patterns);
  // Evaluates `git.describe`. The whole run gets the first answer.
  absl::StatusOr<std::string> Describe();
  // Frees the memory that only a batch of work needs.
  void EndBatch() { trees_.Forget(); }

 private:
  struct Selection {
    std::vector<v1::Checkout> checkouts;
    std::string digest;
    // The position of an including pattern that matches no file.
    std::optional<size_t> unmatched;
  };

  absl::StatusOr<v1::Checkout> WholeSource();
  absl::StatusOr<const Selection*> Select(const std::vector<std::string>& patterns,
                                          bool submodules);
  absl::Status AddSubmodules(const v1::Checkout& parent, const std::string& parent_url,
                             const PathFilter* filter, int depth, std::vector<v1::Checkout>& out);
  // The submodule as it came with the run's working tree. Null if it did not.
  const v1::Checkout* FindSent(const v1::Checkout& parent, const Submodule& submodule) const;
  absl::Status AddExtra(const pipeline::ExtraCheckout& extra, bool submodules,
                        std::vector<v1::Checkout>& out);
  // Fetches the checkout's commit if the mirror lacks it, and fills in the checkout's tags unless
  // it is filtered.
  absl::Status Obtain(const Mirrors::Remote& remote, v1::Checkout& checkout);
  // Sets the checkout's `verbatim_tree` and `attributes_digest`.
  absl::Status DescribeFiles(const std::vector<std::string>& patterns, v1::Checkout& checkout);
  // Merges the result of `describe` into `checkout`. The result is pinned under `name`, so the
  // whole run gets the first one.
  absl::Status MergePinned(const std::string& name,
                           const std::function<absl::StatusOr<v1::Checkout>()>& describe,
                           v1::Checkout& checkout);
  void Remember(CheckoutOrigin origin);
  const CheckoutOrigin& OriginOf(const v1::Checkout& checkout) const;

  const PlanDeps& deps_;
  const records::RunPlan& plan_;
  RunPins& pins_;
  const SourceRemotes remotes_;
  Trees trees_;
  // The origin of each checkout that has been added, by its mirror, commit and path.
  std::map<std::string, CheckoutOrigin> origins_;
  std::map<std::pair<std::vector<std::string>, bool>, Selection> selections_;
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_WORKSPACE_H_
