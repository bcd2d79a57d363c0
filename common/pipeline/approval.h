// Reads a job's `approval` key, and names the gate of a called pipeline.

#ifndef COMMON_PIPELINE_APPROVAL_H_
#define COMMON_PIPELINE_APPROVAL_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "common/pipeline/field.h"
#include "common/pipeline/job.h"

namespace buildml::pipeline {

// Reads the value of a key that is written. Returns nothing if it is false. Null is an error, so
// that a misspelt output cannot switch an approval off.
std::optional<Approval> ReadApproval(const Field& field);

// The name of the cell that asks for the approval of a job with `uses`: "release/.approval" for
// "release". No job of the called file can have that name.
std::string CallGateName(absl::string_view caller);
// Whether `gate` is the name of a call's gate, and `cell` that of a job inside the call.
bool IsCallGateOf(absl::string_view gate, absl::string_view cell);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_APPROVAL_H_
