#include "server/plan/permission.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/store/repos.h"

namespace buildml::server {
namespace {

// Any other is the host's, another container's, or one that an operator made for something else.
bool IsOrdinaryNetwork(const std::string& network) {
  return network.empty() || network == "default" || network == "bridge" || network == "none";
}

}  // namespace

bool IsAdminsRun(const v1::Run& run, const records::RunPlan& plan) {
  // A run with no event was stored by a version in which only the admin could start one.
  return plan.by_admin() || run.event().empty();
}

absl::StatusOr<Privileges> ReadPrivileges(Database& database, const v1::Run& run,
                                          const records::RunPlan& plan) {
  absl::StatusOr<v1::Repo> repo = ReadRepo(database, run.repository());
  if (absl::IsNotFound(repo.status())) repo.emplace().set_name(run.repository());
  RETURN_IF_ERROR(repo.status());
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
