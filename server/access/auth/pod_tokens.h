// The tokens of Pods. Nothing is stored for one, so it works on any server that has secrets.key.
//
// The server signs a credential for an attempt, and the cluster's controller passes it to the Pod.
// The Pod's token is that credential, "." and a random text that only the Pod knows. The scheduler
// gives the attempt to the first token that attaches, which leaves the credential worthless.

#ifndef SERVER_ACCESS_AUTH_POD_TOKENS_H_
#define SERVER_ACCESS_AUTH_POD_TOKENS_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/access/auth/caller.h"

namespace buildml::server {

class Tokens;
class Vault;

// Thread-safe, and does no I/O.
class PodTokens {
 public:
  PodTokens(const Vault& vault, const Tokens& tokens) : vault_(vault), tokens_(tokens) {}

  // Assignment.pod_credential. The same arguments give the same credential.
  std::string CredentialFor(const Caller& controller, int64_t execution_id,
                            const std::string& attempt_id) const;

  // Tells a Pod's token from a stored one, without checking it.
  static bool IsToken(absl::string_view secret);
  // kUnauthenticated unless the credential is this server's and its controller's token is still
  // good. Whether the attempt is still this Pod's is for Assignments to say.
  absl::StatusOr<Caller> Identify(absl::string_view token) const;

 private:
  const Vault& vault_;
  const Tokens& tokens_;
};

// What a token itself says of its holder. kUnauthenticated unless it has the right form, and the
// signature that `sign` gives for its claim.
absl::StatusOr<Caller> ReadPodToken(absl::string_view token,
                                    absl::FunctionRef<std::string(absl::string_view)> sign);

// An id that all tokens made from one credential share. Like Caller::token of a Pod, it is no
// stored token's.
TokenId CredentialIdOf(const PodCaller& pod);

}  // namespace buildml::server

#endif  // SERVER_ACCESS_AUTH_POD_TOKENS_H_
