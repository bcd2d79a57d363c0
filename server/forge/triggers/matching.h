// Matching a delivery's event against a pipeline's `on`. No I/O.

#ifndef SERVER_FORGE_TRIGGERS_MATCHING_H_
#define SERVER_FORGE_TRIGGERS_MATCHING_H_

#include <functional>

#include "buildml/v1/triggers.pb.h"
#include "common/pipeline/triggers.h"

namespace buildml::server {

// Whether `triggers` want the delivery's event, taken as one of `kind`. `changed_paths` is as in
// pipeline::Event.
pipeline::Verdict MatchDelivery(const pipeline::Triggers& triggers, const v1::Delivery& delivery,
                                v1::EventKind kind,
                                const std::function<pipeline::Event::Paths()>& changed_paths);

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_MATCHING_H_
