// One connection to an attempt's socket, as requests and replies of HTTP/1.1.

#ifndef AGENT_COMPILE_HTTP_PEER_H_
#define AGENT_COMPILE_HTTP_PEER_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace buildml::agent {

// Reads requests from a blocking socket in bounded memory. Errors of the socket are kAborted. Not
// thread-safe.
class HttpPeer {
 public:
  struct Request {
    std::string method;
    // The path with its query.
    std::string target;
    int64_t body_bytes = 0;
  };

  // `socket` must outlive this object. `patience` bounds each ReadBody and each Send, but not the
  // wait for a request, since an idle connection may be holding a lease.
  explicit HttpPeer(int socket, absl::Duration patience = absl::InfiniteDuration())
      : socket_(socket), patience_(patience) {}

  // Waits for the next request's head. Nothing once the connection is over, as it is after a
  // request that cannot be understood, which this refuses.
  std::optional<Request> Next();
  // The next piece of the request's body. Empty at its end.
  absl::StatusOr<std::string> ReadBody();

  // Sends a reply that has no body, after dropping what is left of the request's.
  absl::Status Reply(int status);
  // The head of a reply, for Send. The request's body must have been read.
  static std::string Head(int status, int64_t body_bytes);
  absl::Status Send(absl::string_view bytes) const;

 private:
  // Adds up to `most` bytes from the socket to `unread_`.
  absl::Status Receive(size_t most, absl::Time deadline);
  // Waits for one of poll's `events`, until `deadline` on the steady clock.
  absl::Status Await(int16_t events, absl::Time deadline) const;
  std::nullopt_t Refuse(int status) const;

  const int socket_;
  const absl::Duration patience_;
  std::string unread_;
  int64_t body_left_ = 0;
  bool keep_alive_ = true;
};

}  // namespace buildml::agent

#endif  // AGENT_COMPILE_HTTP_PEER_H_
