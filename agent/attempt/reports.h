// Taking a finished job's test reports and its summary.

#ifndef AGENT_ATTEMPT_REPORTS_H_
#define AGENT_ATTEMPT_REPORTS_H_

#include <functional>

#include "agent/state/job.h"
#include "agent/workspace/outputs.h"

namespace buildml::agent {

// Gives the server the file open at the descriptor.
using BlobSender = std::function<absl::Status(const v1::File&, int)>;

// Reads the JUnit files that were `found` into `outcome.tests`. kInvalidArgument: one is missing or
// cannot be read, and the others are still in the outcome. Other errors are kCancelled and those of
// `send`.
absl::Status CollectTests(const Job& job, const FoundOutputs& found, const BlobSender& send,
                          const Interrupt& stop, v1::Outcome& outcome);

// Keeps what the job wrote to $BUILDML_SUMMARY, if anything, as `outcome.summary`.
absl::Status CollectSummary(const Job& job, const BlobSender& send, v1::Outcome& outcome);

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_REPORTS_H_
