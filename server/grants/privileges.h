// What a run's jobs may do beyond running in an ordinary container, and where they may run.

#ifndef SERVER_GRANTS_PRIVILEGES_H_
#define SERVER_GRANTS_PRIVILEGES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "buildml/v1/repos.pb.h"
#include "server/grants/scope.h"

namespace buildml::server {

// The fields of v1::Grants.
enum class Privilege : uint8_t {
  kPrivileged,
  kHostNetwork,
  kDevices,
  kHostJobs,
  kEngine,
  kPublish
};

// A repository's grants as they bear on one run. Immutable.
class Privileges {
 public:
  // A repository that is not registered has a name and no URL. `by_admin`: an admin started the run
  // by hand.
  Privileges(v1::Repo repo, std::string scope, bool by_admin);

  // kPermissionDenied unless the run holds it. The message starts with `use`, which is what the job
  // asks for, and says how to give the grant.
  absl::Status Require(Privilege privilege, absl::string_view use) const;
  // As Requirements.pools.
  std::vector<std::string> Pools() const;
  Trust trust() const { return trust_; }

 private:
  v1::Repo repo_;
  std::string scope_;
  Trust trust_;
  bool by_admin_;
};

}  // namespace buildml::server

#endif  // SERVER_GRANTS_PRIVILEGES_H_
