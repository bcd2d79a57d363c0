// Serving a call that can be cached.

#ifndef LAUNCHER_COMPILE_CACHED_CALL_H_
#define LAUNCHER_COMPILE_CACHED_CALL_H_

#include "absl/status/status.h"
#include "launcher/compile/context.h"

namespace buildml::launcher {

// Writes the call's object and dependency file, prints its diagnostics, and concludes its record.
// After an error it has done none of that:
//   kDataLoss: verification found a wrong entry.
//   kResourceExhausted: a step needs more memory than the job has.
//   kFailedPrecondition: the call cannot be cached, for the reason in the message.
//   Any other: a step failed, or could not be run.
absl::Status ServeFromCache(const Call& call, const entries::Tools& toolchain,
                            const Environment& environment, Context& context);

}  // namespace buildml::launcher

#endif  // LAUNCHER_COMPILE_CACHED_CALL_H_
