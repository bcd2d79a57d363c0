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

  // Records `entry`, filling in its id and time, and returns a function to call with the act's
  // outcome. Call Begin before the act, so that the act's changes cannot be committed ahead of the
  // entry. Neither call blocks.
  [[nodiscard]] Finish Begin(v1::AuditEntry entry);

  // Up to `most` entries that match `filter` and have ids below `before`, newest first.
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
