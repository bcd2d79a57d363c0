// A step that sends something to a remote, which is known only once the step has read its job.

#ifndef SERVER_LOOP_SENDING_STEP_H_
#define SERVER_LOOP_SENDING_STEP_H_

#include <string>

#include "server/loop/server_step.h"

namespace buildml::server {

class SendingStep : public ServerStep {
 public:
  // Does the part that needs no remote, before Run and with another context. Returns the name of
  // the remote in whose share of the threads Run must wait its turn, or "" if it calls none.
  virtual std::string Begin(StepContext& context) = 0;
};

}  // namespace buildml::server

#endif  // SERVER_LOOP_SENDING_STEP_H_
