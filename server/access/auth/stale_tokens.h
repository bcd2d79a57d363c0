// Forgetting the tokens that expired, and the agents that left, long ago.

#ifndef SERVER_ACCESS_AUTH_STALE_TOKENS_H_
#define SERVER_ACCESS_AUTH_STALE_TOKENS_H_

#include "common/base/periodic_task.h"
#include "server/access/auth/tokens.h"

namespace buildml::server {

class StaleTokenRemover {
 public:
  // Looks at every `interval`, on a thread of its own. With an `age` of zero it forgets nothing.
  StaleTokenRemover(Readers& readers, Loop& loop, Tokens& tokens, absl::Duration age,
                    absl::Duration interval);

 private:
  absl::Status RemoveExpiredTokens(absl::Time limit);
  absl::Status RemoveGoneAgents(absl::Time limit);

  Readers& readers_;
  Loop& loop_;
  Tokens& tokens_;
  PeriodicTask task_;
};

}  // namespace buildml::server

#endif  // SERVER_ACCESS_AUTH_STALE_TOKENS_H_
