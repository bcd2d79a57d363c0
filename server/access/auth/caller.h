// Who is calling.

#ifndef SERVER_ACCESS_AUTH_CALLER_H_
#define SERVER_ACCESS_AUTH_CALLER_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace buildml::server {

enum class Role : uint8_t { kNone, kAdmin, kSubmit, kRead, kJoin, kAgent, kRelease, kUpload, kPod };

enum class TokenId : int64_t {};

// A set of roles.
class Roles {
 public:
  constexpr explicit Roles(Role role) : bits_(1U << static_cast<unsigned>(role)) {}

  constexpr Roles operator|(Roles other) const {
    other.bits_ |= bits_;
    return other;
  }
  constexpr bool Has(Role role) const { return (bits_ & Roles(role).bits_) != 0; }

 private:
  unsigned bits_;
};

inline constexpr Roles kAdmins(Role::kAdmin);
inline constexpr Roles kReleasers = kAdmins | Roles(Role::kRelease);
inline constexpr Roles kSubmitters = kReleasers | Roles(Role::kSubmit);
inline constexpr Roles kReaders = kSubmitters | Roles(Role::kRead);
// Agents on hosts, clusters' controllers, and the agents in Pods.
inline constexpr Roles kAgents = Roles(Role::kAgent) | Roles(Role::kPod);
inline constexpr Roles kJoiners(Role::kJoin);
inline constexpr Roles kUploaders = kAdmins | Roles(Role::kUpload);
// A Pod's token is not stored, so it is not among these.
inline constexpr Roles kAnyToken = kReaders | Roles(Role::kAgent) | kJoiners | kUploaders;

// What a Pod's token says of its holder.
struct PodCaller {
  // The token of the cluster's controller, with which the Pod's ends.
  TokenId controller{};
  int64_t execution_id = 0;
  std::string attempt_id;
  // The SHA-256 of the token, which tells apart two Pods with one credential.
  std::string instance;
};

// The holder of a token. A default-constructed Caller has no role and sees nothing.
struct Caller {
  bool is_admin() const { return role == Role::kAdmin; }
  bool SeesEverything() const { return kReaders.Has(role) && repositories.empty(); }

  bool MaySee(absl::string_view repository) const {
    return SeesEverything() ||
           std::find(repositories.begin(), repositories.end(), repository) != repositories.end();
  }

  // kPermissionDenied unless MaySee. The message names the repository, so use this only for a name
  // that the caller gave; report something that the caller looked up by id as not found.
  absl::Status CheckSees(absl::string_view repository) const {
    if (MaySee(repository)) return absl::OkStatus();
    return absl::PermissionDeniedError(
        absl::StrCat("the token \"", name, "\" is not for the repository \"", repository, "\""));
  }

  // The token in the database whose revocation shuts this caller out.
  TokenId stored_token() const { return role == Role::kPod ? pod.controller : token; }

  Role role = Role::kNone;
  // Below zero for a Pod.
  TokenId token{};
  // The token's name.
  std::string name;
  // The repositories that the token is limited to, or empty for all. Only release, submit and read
  // tokens have any.
  std::vector<std::string> repositories;
  // With kAgent, the agent's name. With kPod, that of the cluster's controller.
  std::string agent;
  // With kAgent and kPod, the agent's pool. With kJoin, the pool of the agents that join with this
  // token.
  std::string pool;
  absl::Time expiry = absl::InfiniteFuture();
  // With kUpload: the indexes that it may fill, and the repository that its files belong to, if it
  // names one. That is not among `repositories`, since the token sees nothing of it.
  std::vector<std::string> indexes;
  std::string uploads_for;
  PodCaller pod;
};

}  // namespace buildml::server

#endif  // SERVER_ACCESS_AUTH_CALLER_H_
