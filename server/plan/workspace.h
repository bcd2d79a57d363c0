// Working out which source a job gets.

#ifndef SERVER_PLAN_WORKSPACE_H_
#define SERVER_PLAN_WORKSPACE_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/plan/pinboard.h"
#include "server/plan/tools.h"
#include "server/source/checkouts.h"
#include "server/source/trees.h"

namespace buildml::server {

// For the jobs of one run. Not thread-safe; it borrows its arguments but `run`.
class Workspaces {
 public:
  Workspaces(const PlanTools& tools, const v1::Run& run, const records::RunPlan& plan,
             Pinboard& pins);

  // Sets the spec's `checkouts` and `sources`, and returns the digest of the files that `sources`
  // selects, which is empty if it has none.
  absl::StatusOr<std::string> Lay(const pipeline::Job& job, v1::JobSpec& spec);
  // The error that Lay would give for `sources`, where no remote has to be asked to know it.
  absl::Status CheckSources(const pipeline::Job& job);
  // A file of one of the spec's checkouts or else of the run's source. With `in_workspace`, it
  // must be among those that the job gets.
  absl::StatusOr<std::string> ReadFile(const v1::JobSpec& spec, const std::string& path,
                                       bool in_workspace) const;
  // For hashFiles().
  absl::StatusOr<std::string> HashFiles(const std::vector<std::string>& patterns);
  // Frees the memory that only a batch of work needs.
  void Rest() { trees_.Forget(); }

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
  // `wanted` is a URL or a registered name, and `named_by` the URL of the repository that names it.
  absl::StatusOr<Mirrors::Remote> RemoteFor(const std::string& wanted, const std::string& named_by);
  absl::Status AddExtra(const pipeline::ExtraCheckout& extra, bool submodules,
                        std::vector<v1::Checkout>& out);

  const PlanTools& tools_;
  const records::RunPlan& plan_;
  const std::string repository_;
  const CheckoutRights rights_;
  Pinboard& pins_;
  Trees trees_;
  std::map<std::pair<std::vector<std::string>, bool>, Selection> selections_;
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_WORKSPACE_H_
