// Authentication and authorization: who is calling, and what they may touch.

#ifndef SERVER_ACCESS_AUTH_ACCESS_H_
#define SERVER_ACCESS_AUTH_ACCESS_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "server/access/auth/caller.h"

namespace buildml::server {

class AuditLog;
class Loop;
class PodTokens;
class Readers;
class Tokens;
class Vault;

// The token in a header that Access::Authenticate takes. It is not checked.
absl::StatusOr<std::string> SecretIn(absl::string_view authorization);

// Thread-safe. No call may be made from the loop's thread.
class Access {
 public:
  // Reads admin.token and agent.token in `data_dir`, and makes whichever is not there.
  static absl::StatusOr<std::unique_ptr<Access>> Open(const Path& data_dir, const Vault& vault,
                                                      Readers& readers, Loop& loop);
  ~Access();

  // `authorization` is the header's value: "Bearer TOKEN", or "Basic" with the token as the
  // password. kUnauthenticated says what is wrong with it. Like CheckStillValid, it does no I/O.
  absl::StatusOr<Caller> Authenticate(absl::string_view authorization) const;
  // As Authenticate, but takes a Pod's token too, which opens nothing on the HTTP port.
  absl::StatusOr<Caller> AuthenticateRpc(absl::string_view authorization) const;
  // kUnauthenticated once the caller's token is revoked or has expired. A long HTTP reply calls
  // this as it goes; gRPC streams are ended by TokenWatch instead.
  absl::Status CheckStillValid(const Caller& caller) const;

  // kPermissionDenied unless a repository that the user sees has made the blob.
  absl::Status CheckUserReadsBlob(const Caller& caller, const std::string& sha256) const;

  Tokens& tokens() { return *tokens_; }
  const PodTokens& pod_tokens() const { return *pod_tokens_; }
  AuditLog& audit_log() { return *audit_log_; }

 private:
  Access(const Vault& vault, Readers& readers, Loop& loop, std::unique_ptr<Tokens> tokens);

  Readers& readers_;
  const std::unique_ptr<Tokens> tokens_;
  const std::unique_ptr<PodTokens> pod_tokens_;
  const std::unique_ptr<AuditLog> audit_log_;
};

}  // namespace buildml::server

#endif  // SERVER_ACCESS_AUTH_ACCESS_H_
