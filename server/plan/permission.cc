#include "server/plan/permission.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/terms.h"
#include "server/plan/repo_names.h"
#include "server/scheduler/pools.h"
#include "server/store/repos.h"

namespace buildml::server {
namespace {

// Any other is the host's, another container's, or one that an operator made for something else.
bool IsOrdinaryNetwork(const std::string& network) {
  return network.empty() || network == "default" || network == "bridge" || network == "none";
}

// An unprotected run whose repository names no pool for it takes the default one, unless that is
// where some repository builds its releases.
absl::Status CheckDefaultPoolIsOpen(Database& database, const v1::Repo& own) {
  ASSIGN_OR_RETURN(const std::vector<v1::Repo> repos, ListRepos(database, "", -1));
  const auto reserves = [](const v1::Repo& repo) {
    return absl::c_linear_search(repo.protected_pools(), kDefaultPool);
  };
  if (absl::c_none_of(repos, reserves)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("the pool \"", kDefaultPool, "\" is kept for protected runs, and ", own.name(),
                   " names no pool for its others; an admin names one ",
                   own.url().empty() ? "by registering the repository, and then " : "",
                   "with \"buildctl-ml repo set ", own.url().empty() ? "NAME" : own.name(),
                   " --unprotected-pool POOL\""));
}

}  // namespace

bool IsAdminsRun(const v1::Run& run, const records::RunPlan& plan) {
  // A run with no event was stored by a version in which only the admin could start one.
  return plan.by_admin() || run.event().empty();
}

absl::StatusOr<Privileges> ReadPrivileges(Database& database, const v1::Run& run,
                                          const records::RunPlan& plan) {
  ASSIGN_OR_RETURN(const bool removed, WasRepoRemoved(database, RunId{run.id()}));
  if (removed) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the repository ", run.repository(), " was removed after this run began; start a new run"));
  }
  RETURN_IF_ERROR(CheckTreeRepository(database, run.repository()));
  absl::StatusOr<v1::Repo> repo = ReadRepo(database, run.repository());
  if (absl::IsNotFound(repo.status())) repo.emplace().set_name(run.repository());
  RETURN_IF_ERROR(repo.status());
  if (TrustOf(run.scope()) == Trust::kUnprotected && repo->unprotected_pools().empty()) {
    RETURN_IF_ERROR(CheckDefaultPoolIsOpen(database, *repo));
  }
  return Privileges(*std::move(repo), run.scope(), IsAdminsRun(run, plan));
}

absl::Status CheckPrivileges(const Privileges& privileges, const pipeline::Job& job, bool dry_run) {
  std::vector<std::string> refusals;
  const auto require = [&](bool asked, Privilege privilege, absl::string_view use) {
    const absl::Status held = asked ? privileges.Require(privilege, use) : absl::OkStatus();
    if (!held.ok()) refusals.emplace_back(held.message());
  };
  const pipeline::Container& container = job.container;
  require(job.on_host, Privilege::kHostJobs, "a job without \"image\"");
  require(container.privileged, Privilege::kPrivileged, "container.privileged");
  require(!IsOrdinaryNetwork(container.network), Privilege::kHostNetwork,
          absl::StrCat("container.network \"", container.network, "\""));
  require(!container.devices.empty(), Privilege::kDevices, "container.devices");
  require(!container.groups.empty(), Privilege::kDevices, "container.groups");
  require(job.engine, Privilege::kEngine, "\"engine\"");
  if (const std::optional<pipeline::Publish>& publish = job.publish) {
    // A dry run writes nothing, but it does tell what the destination holds.
    const bool writes = !dry_run && !publish->dry_run;
    require(writes || privileges.trust() == Trust::kFork, Privilege::kPublish, "\"publish\"");
  }
  return refusals.empty() ? absl::OkStatus()
                          : absl::PermissionDeniedError(absl::StrJoin(refusals, "; also, "));
}

}  // namespace buildml::server
