// What the listeners ask before they serve anything: who is calling, and what they may touch.

#ifndef SERVER_ACCESS_ACCESS_H_
#define SERVER_ACCESS_ACCESS_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "server/access/caller.h"

namespace buildml::server {

struct Core;
class Assignments;
class AuditLog;
class Tokens;

// Thread-safe. No call may be made from the loop's thread.
class Access {
 public:
  // Reads admin.token and agent.token in `data_dir`, and makes whichever is not there. `core` must
  // outlive it.
  static absl::StatusOr<std::unique_ptr<Access>> Open(const Path& data_dir, Core& core);
  ~Access();

  // `authorization` is the header's value: "Bearer TOKEN", or "Basic" with the token as the
  // password. kUnauthenticated says what is wrong with it.
  absl::StatusOr<Caller> Authenticate(absl::string_view authorization) const;
  // kUnauthenticated once the caller's token is revoked or has expired. gRPC streams are ended
  // without it; a long HTTP reply asks as it goes.
  absl::Status CheckStillValid(const Caller& caller) const;

  // These give kPermissionDenied, or kUnavailable when the caller should try again.
  // A user may read the files of the repositories that it sees, and an agent its attempts' inputs.
  absl::Status CheckReadsBlob(const Caller& caller, const std::string& sha256) const;
  // An admin may upload, and ask how far an upload came. So may an agent while it has an attempt.
  absl::Status CheckWritesBlobs(const Caller& caller) const;
  // Whether the attempt was given to the agent that calls.
  absl::Status CheckHoldsAttempt(const Caller& caller, const std::string& attempt_id) const;

  Tokens& tokens() { return *tokens_; }
  Assignments& assignments() { return *assignments_; }
  AuditLog& audit_log() { return *audit_log_; }

 private:
  Access(Core& core, std::unique_ptr<Tokens> tokens);

  Core& core_;
  const std::unique_ptr<Tokens> tokens_;
  const std::unique_ptr<Assignments> assignments_;
  const std::unique_ptr<AuditLog> audit_log_;
};

}  // namespace buildml::server

#endif  // SERVER_ACCESS_ACCESS_H_
