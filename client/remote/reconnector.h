// Outlasting a server's absence.

#ifndef CLIENT_REMOTE_RECONNECTOR_H_
#define CLIENT_REMOTE_RECONNECTOR_H_

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace buildml::client {

// Repeats a call for as long as it ends with kUnavailable and there is patience left.
struct Reconnector {
  // Gives the call's first other status; or kUnavailable; or kDeadlineExceeded, at `deadline`.
  absl::Status Persist(const std::function<absl::Status()>& call,
                       absl::Time deadline = absl::InfiniteFuture()) const;

  // The longest that the server may be away at a time. With zero, each call is made once.
  absl::Duration patience;
  // Whether the server accepts a connection now.
  std::function<bool()> reachable;
  // Told, in words for people, of each loss and return.
  std::function<void(const std::string&)> notify;
  std::function<absl::Time()> now;
  // An error from it ends the wait.
  std::function<absl::Status(absl::Duration)> pause;
};

}  // namespace buildml::client

#endif  // CLIENT_REMOTE_RECONNECTOR_H_
