// Where a run's submodules, checkouts and Git LFS files come from, and with which login.

#ifndef SERVER_PLAN_JOBS_SOURCE_REMOTES_H_
#define SERVER_PLAN_JOBS_SOURCE_REMOTES_H_

#include <string>

#include "buildml/store/v1/records.pb.h"
#include "server/plan/jobs/plan_deps.h"
#include "server/storage/git/checkouts.h"

namespace buildml::server {

// A repository as a pipeline or a .gitmodules file names it.
struct NamedRepository {
  // A URL or a registered name.
  std::string name;
  // The URL of the repository that names it.
  std::string named_by;
  // Set in place of `name` and `named_by` for the run's own repository.
  bool is_own = false;
};

struct LfsRemote {
  Mirrors::Remote remote;
  // The LFS server's URL, passed to FetchLfsFiles. Empty to derive it from `remote`.
  std::string endpoint;
};

// SourceRemotes serves one run, and borrows its constructor's arguments except `run`.
class SourceRemotes {
 public:
  SourceRemotes(const PlanDeps& deps, const v1::Run& run, const records::RunPlan& plan);

  // The remote from which to fetch `named`. kPermissionDenied if the run may not fetch it.
  absl::StatusOr<Mirrors::Remote> RemoteOf(const NamedRepository& named) const;
  // Where to fetch the LFS files of `named`. `lfs_url` is what its .lfsconfig says, and may be
  // empty.
  absl::StatusOr<LfsRemote> LfsRemoteOf(const NamedRepository& named,
                                        const std::string& lfs_url) const;

 private:
  absl::StatusOr<Mirrors::Remote> OwnRemote() const;

  const PlanDeps& deps_;
  const std::string origin_url_;
  const std::string repository_;
  const CheckoutRights rights_;
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_SOURCE_REMOTES_H_
