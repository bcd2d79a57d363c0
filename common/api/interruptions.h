// Attempts that the server cut short although their job goes on.

#ifndef COMMON_API_INTERRUPTIONS_H_
#define COMMON_API_INTERRUPTIONS_H_

#include "buildml/v1/work.pb.h"

namespace buildml {

// Whether the kind is that of an attempt which was preempted or handed back. No job fails with it.
inline bool WasInterrupted(v1::FailureKind kind) {
  return kind == v1::FAILURE_KIND_PREEMPTED || kind == v1::FAILURE_KIND_HANDED_BACK;
}

inline bool WasInterrupted(const v1::Outcome& outcome) { return WasInterrupted(outcome.failure()); }

}  // namespace buildml

#endif  // COMMON_API_INTERRUPTIONS_H_
