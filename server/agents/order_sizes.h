// Keeping the messages to an agent within what it can receive.

#ifndef SERVER_AGENTS_ORDER_SIZES_H_
#define SERVER_AGENTS_ORDER_SIZES_H_

#include <vector>

#include "buildml/v1/agent.pb.h"

namespace buildml::server {

struct FittedOrders {
  // To be sent in this order. An agent does for them what it would for the whole.
  std::vector<v1::AttachResponse> messages;
  // A report of failure for each attempt whose order no message can hold. Planning refuses such a
  // job, but an earlier version may have stored one, and a secret can grow after planning.
  v1::AttachRequest failures;
};

FittedOrders FitOrders(v1::AttachResponse orders);

}  // namespace buildml::server

#endif  // SERVER_AGENTS_ORDER_SIZES_H_
