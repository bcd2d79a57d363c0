// Finding and describing the steps of an attempt.

#ifndef COMMON_API_STEPS_H_
#define COMMON_API_STEPS_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "buildml/v1/work.pb.h"

namespace buildml {

using StepResults = google::protobuf::RepeatedPtrField<v1::StepResult>;

// The names under which an outcome lists a job's `run` and its `finally`.
inline constexpr char kRunStep[] = "run";
inline constexpr char kFinallyStep[] = "finally";

// The start of the line with which each step's part of the log begins, in a job with `steps`.
inline constexpr char kStepHeading[] = "buildml: step ";

// The attempt's steps, whether it has ended or not.
const StepResults& StepsOf(const v1::Attempt& attempt);

// Whether the steps say more than their attempt does, as one plain `run` does not.
bool HasNotableSteps(const v1::Attempt& attempt);

// The index of the step whose failure failed the job, or -1.
int FailedStep(const v1::Outcome& outcome);

// The index of the step that `selector` names: by its number from 1, its whole name, or a part of
// its name in any case. kNotFound: none. kInvalidArgument: several.
absl::StatusOr<int> SelectStep(const StepResults& steps, absl::string_view selector);

// A step's state in a word, such as "failed". One that was not reached is "pending" while its
// attempt goes on.
std::string StepStateWord(const v1::StepResult& step, bool attempt_ended);
// The time that a step took, or has taken so far. Empty if it did not run.
std::string StepTime(const v1::StepResult& step, absl::Time now);
// Why a step failed, and whether it was allowed to.
std::string StepDetail(const v1::StepResult& step);

}  // namespace buildml

#endif  // COMMON_API_STEPS_H_
