// The outline of a job's spec: what the scheduler reads of it. The rest, its detail, stays in the
// database until an order is sent.

#ifndef SERVER_FOOTPRINT_OUTLINE_H_
#define SERVER_FOOTPRINT_OUTLINE_H_

#include <memory>
#include <string>

#include "server/scheduler/types.h"

namespace buildml::server {

// The most inputs in an outline. The largest are kept, and the last of them counts for the rest.
inline constexpr int kMostOutlinedInputs = 16;

v1::JobSpec OutlineOf(v1::JobSpec spec);
// Exchanges the fields that OutlineOf leaves out or cuts down. That makes an outline whole again,
// and keeps any change that the scheduler made to it.
void SwapDetail(v1::JobSpec& a, v1::JobSpec& b);

// The memory that an outline takes, with that of a place in the queue for its requirements.
Bytes MemoryOfOutline(const v1::JobSpec& outline);
// The part of the spec that takes the most bytes, in a pipeline's words, such as "\"env\"".
std::string LargestPartOf(const v1::JobSpec& spec);

// `head`, which has no spec, with `outline` as its spec. The outline is shared, not copied.
std::shared_ptr<const records::ExecutionPlan> JoinOutline(
    records::ExecutionPlan head, std::shared_ptr<const v1::JobSpec> outline);
// The plan without its spec and the parts of its key.
records::ExecutionPlan HeadOf(records::ExecutionPlan plan);

}  // namespace buildml::server

#endif  // SERVER_FOOTPRINT_OUTLINE_H_
