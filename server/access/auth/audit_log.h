// The record of administrative acts.

#ifndef SERVER_ACCESS_AUTH_AUDIT_LOG_H_
#define SERVER_ACCESS_AUTH_AUDIT_LOG_H_

#include <functional>
#include <string>
#include <vector>

#include "buildml/v1/tokens.pb.h"
#include "server/loop/loop.h"

namespace buildml::server {

// Thread-safe.
class AuditLog {
 public:
  using Finish = std::function<void(absl::StatusCode)>;

  AuditLog(Readers& readers, Loop& loop) : readers_(readers), loop_(loop) {}

  // Call it before the act, whose own changes then cannot be committed ahead of the entry, and
  // call the result with the act's outcome. Neither blocks. The id and the time are filled in.
  [[nodiscard]] Finish Begin(v1::AuditEntry entry);

  // Newest first, starting below `before`.
  absl::StatusOr<std::vector<v1::AuditEntry>> List(const v1::ListAuditEntriesRequest& filter,
                                                   int64_t before, int64_t most) const;

 private:
  Readers& readers_;
  Loop& loop_;
};

// The `fields` of `request` as JSON, less the user and password of any URL among them.
std::string AuditDetail(const google::protobuf::Message& request,
                        const std::vector<std::string>& fields);

}  // namespace buildml::server

#endif  // SERVER_ACCESS_AUTH_AUDIT_LOG_H_
