#include "client/commands/commands.h"

namespace buildml::client {

Exit ExitFor(const absl::Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kDeadlineExceeded:
    case absl::StatusCode::kAborted:
    case absl::StatusCode::kDataLoss:
      return Exit::kNoServer;
    default:
      return Exit::kBadInput;
  }
}

}  // namespace buildml::client
