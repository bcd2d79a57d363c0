// What evaluating a job came to.

#ifndef SERVER_SCHEDULER_PREPARED_H_
#define SERVER_SCHEDULER_PREPARED_H_

#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "server/scheduler/changes.h"
#include "server/scheduler/fit.h"

namespace buildml::server {

struct Prepared {
  // Its `if` is false.
  struct Skipped {};
  // It cannot start as written.
  struct Refused {
    std::string message;
  };
  // Its image can only be found on agents, and none that fits is there to ask.
  struct AwaitsAgent {
    Need need;
  };
  struct Work {
    std::shared_ptr<const records::ExecutionPlan> plan;
    records::Profile profile;
    int priority = 0;
    // Why it is not cached, where that is known without comparing keys.
    std::string miss_reason;
    // A stored result with its key that its scope may read.
    std::optional<ExecutionId> result;
  };
  using Answer = std::variant<Skipped, Refused, AwaitsAgent, Work>;

  PrepareOrder order;
  Answer answer;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_PREPARED_H_
