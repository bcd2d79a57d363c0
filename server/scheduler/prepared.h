// The answers to the scheduler's orders: what evaluating a job came to, and what releasing it did.

#ifndef SERVER_SCHEDULER_PREPARED_H_
#define SERVER_SCHEDULER_PREPARED_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/scheduler/changes.h"
#include "server/scheduler/fit.h"

namespace buildml::server {

struct Prepared {
  struct Skipped {
    // Empty: its `if` is false.
    std::string reason;
  };
  // It cannot start as written.
  struct Refused {
    std::string message;
  };
  // Its image can only be found on agents, and none that fits is there to ask.
  struct AwaitsAgent {
    HostRequirements need;
  };
  struct Work {
    std::shared_ptr<const records::ExecutionPlan> plan;
    records::Profile profile;
    int priority = 0;
    // Why it is not cached, where that is known without comparing keys.
    std::string miss_reason;
    // A stored result with its key that its scope may read.
    std::optional<ExecutionId> result;
    // What the server does once the work has succeeded.
    std::optional<records::Release> release;
  };
  // There is nothing to build, and the server does all of it. A job with a `release_group` is never
  // Work.
  struct ReleaseOnly {
    records::Release release;
  };
  using Answer = std::variant<Skipped, Refused, AwaitsAgent, Work, ReleaseOnly>;

  JobOrder order;
  Answer answer;
};

struct Released {
  JobOrder order;
  v1::Outcome outcome;
  // Those that the server itself made.
  std::map<std::string, std::string> images;
  // What was done before any failure too.
  std::vector<v1::TagMove> tags;
  std::vector<v1::Publication> publications;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_PREPARED_H_
