#include "client/remote/calls.h"

#include "absl/strings/str_cat.h"
#include "common/base/rate_limiter.h"

namespace buildml::client {

bool IsLostConnection(const absl::Status& status) {
  // A stopping server cancels its calls, and gRPC reports some broken sockets as unknown errors.
  return absl::IsUnavailable(status) || absl::IsCancelled(status) ||
         (absl::IsUnknown(status) && status.message() == "Stream removed");
}

absl::Status Explain(const rpc::Connection& server, const absl::Status& status) {
  if (status.ok()) return status;
  if (Interrupted()) return InterruptedError();
  const std::string name = absl::StrCat("the server at ", server.address());
  if (IsLostConnection(status)) {
    const absl::string_view why =
        absl::IsUnavailable(status) ? status.message() : "it closed the connection";
    return absl::UnavailableError(absl::StrCat("lost ", name, ": ", why));
  }
  switch (status.code()) {
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
      return Annotate(status, absl::StrCat(name, " refused the token"));
    case absl::StatusCode::kUnimplemented:
      return absl::AbortedError(absl::StrCat(name, " is not buildd-ml, or is too old for this"));
    case absl::StatusCode::kResourceExhausted:
      if (TryAgainAfter(status)) return status;
      return absl::AbortedError(absl::StrCat(name, " refused: ", status.message()));
    case absl::StatusCode::kUnknown:
    case absl::StatusCode::kInternal:
    case absl::StatusCode::kDataLoss:
      return absl::AbortedError(absl::StrCat(name, " failed: ", status.message()));
    default:
      return status;
  }
}

}  // namespace buildml::client
