// Pauses between tries.

#ifndef AGENT_LOGIC_BACKOFF_H_
#define AGENT_LOGIC_BACKOFF_H_

#include "absl/time/time.h"

namespace buildml::agent {

// Pauses double up to a few seconds, and are jittered so that a fleet does not come back to a
// restarted server all at once. Not thread-safe.
class Backoff {
 public:
  // The next pause. `chance`, drawn evenly from 0 to 1, sets the jitter.
  absl::Duration Next(double chance);
  // The next pause, with a random `chance`.
  absl::Duration Next();

 private:
  absl::Duration ceiling_ = absl::Milliseconds(100);
};

}  // namespace buildml::agent

#endif  // AGENT_LOGIC_BACKOFF_H_
