// Keeping what a Pod says to its own attempt.

#ifndef SERVER_AGENTS_POD_MESSAGES_H_
#define SERVER_AGENTS_POD_MESSAGES_H_

#include "buildml/v1/agent.pb.h"
#include "server/access/auth/caller.h"

namespace buildml::server {

// What is left of a Pod's message for the scheduler: its last report on its own attempt. A stream's
// first message also gets the hello that the token calls for, and always has a report, whose phase
// is unspecified if the Pod sent none.
v1::AttachRequest FromPod(const Caller& caller, v1::AttachRequest message, bool is_first);

}  // namespace buildml::server

#endif  // SERVER_AGENTS_POD_MESSAGES_H_
