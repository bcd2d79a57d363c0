// Retrying calls while the server is unreachable, or asks for a wait.

#ifndef CLIENT_REMOTE_RECONNECTOR_H_
#define CLIENT_REMOTE_RECONNECTOR_H_

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace buildml::client {

// Repeats a call that ends with kUnavailable, until the server has been away for `patience`.
struct Reconnector {
  // Returns the first status of `call` other than kUnavailable. Gives up with kUnavailable once
  // `patience` runs out, or with kDeadlineExceeded at `deadline`.
  absl::Status Persist(const std::function<absl::Status()>& call,
                       absl::Time deadline = absl::InfiniteFuture()) const;

  // Repeats a call that the server refuses with a TryAgainError, for up to `patience` in all. Such
  // a call did nothing, so any may be repeated. Persist does this too.
  absl::Status WaitOutLimits(const std::function<absl::Status()>& call,
                             absl::Time deadline = absl::InfiniteFuture()) const;

  // The longest that the server may be away at a time. With zero, each call is made once.
  absl::Duration patience;
  // Whether the server accepts a connection now.
  std::function<bool()> reachable;
  // Called with a message for the user each time the server is lost, comes back or names a limit.
  std::function<void(const std::string&)> notify;
  std::function<absl::Time()> now;
  // Sleeps between tries. An error that it returns ends Persist.
  std::function<absl::Status(absl::Duration)> pause;
};

}  // namespace buildml::client

#endif  // CLIENT_REMOTE_RECONNECTOR_H_
