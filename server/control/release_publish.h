// The hook through which a folder above this one carries out Release.publish.

#ifndef SERVER_CONTROL_RELEASE_PUBLISH_H_
#define SERVER_CONTROL_RELEASE_PUBLISH_H_

#include <functional>
#include <vector>

#include "server/control/loop.h"

namespace buildml::server {

// Jobs of one run that publish to one destination, together or not at all.
struct PublishGroup {
  RunId run{};
  // Their indices.
  std::vector<int> jobs;
  // True once the answer is no longer wanted.
  std::function<bool()> cancelled;
};

struct Published {
  // Of every job.
  v1::Outcome outcome;
  // One list for each job, or none at all. They include what was done before a failure.
  std::vector<std::vector<v1::Publication>> publications;
};

// It runs in the turn that ends the jobs, and only if they are still wanted. What it writes is
// therefore committed with their success.
using LastStep = std::function<Published(Turn&)>;

// Does all that blocks. It is called on many threads, and again after a crash.
using Publisher = std::function<LastStep(const PublishGroup&)>;

}  // namespace buildml::server

#endif  // SERVER_CONTROL_RELEASE_PUBLISH_H_
