#include "server/grants/privileges.h"

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/scheduler/pools.h"

namespace buildml::server {
namespace {

struct GrantField {
  const char* name;
  v1::Reach (v1::Grants::*reach)() const;
};

// In the order of Privilege.
constexpr std::array<GrantField, 6> kGrantFields = {{{"privileged", &v1::Grants::privileged},
                                                     {"host_network", &v1::Grants::host_network},
                                                     {"devices", &v1::Grants::devices},
                                                     {"host_jobs", &v1::Grants::host_jobs},
                                                     {"engine", &v1::Grants::engine},
                                                     {"publish", &v1::Grants::publish}}};

}  // namespace

Privileges::Privileges(v1::Repo repo, std::string scope, bool by_admin)
    : repo_(std::move(repo)),
      scope_(std::move(scope)),
      trust_(TrustOf(scope_)),
      by_admin_(by_admin) {}

absl::Status Privileges::Require(Privilege privilege, absl::string_view use) const {
  const GrantField& field = kGrantFields.at(static_cast<size_t>(privilege));
  const auto refuse = [&](const auto&... why) {
    return absl::PermissionDeniedError(
        absl::StrCat(use, " needs the grant \"", field.name, "\", which ", why...));
  };
  if (trust_ == Trust::kFork) return refuse("a fork's run never holds");
  const v1::Reach reach = (repo_.grants().*field.reach)();
  const bool is_protected = trust_ == Trust::kProtected;
  const bool reaches_protected = reach == v1::REACH_UNSPECIFIED || reach == v1::REACH_PROTECTED;
  if (by_admin_ || reach == v1::REACH_ALL || (is_protected && reaches_protected)) {
    return absl::OkStatus();
  }
  return refuse(is_protected ? "protected runs" : "runs in scope " + scope_, " of ", repo_.name(),
                " do not hold; an admin gives it ",
                repo_.url().empty() ? "by registering the repository, and then " : "",
                "with \"buildctl-ml repo set ", repo_.url().empty() ? "NAME" : repo_.name(),
                " --grant ", field.name, is_protected ? "=protected\"" : "=all\"");
}

std::vector<std::string> Privileges::Pools() const {
  if (trust_ == Trust::kFork) return {kForkPool};
  // An admin's working tree gets the secrets of protected runs, so it runs where they do.
  const bool is_unprotected = trust_ == Trust::kUnprotected;
  const auto& named = is_unprotected ? repo_.unprotected_pools() : repo_.protected_pools();
  std::vector<std::string> pools(named.begin(), named.end());
  std::erase(pools, kForkPool);
  // No pool would mean any, those of other repositories' releases included.
  if (is_unprotected && pools.empty()) return {kDefaultPool};
  return pools;
}

}  // namespace buildml::server
