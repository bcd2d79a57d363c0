#include "common/api/terms.h"

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"

namespace buildml {

bool HasEnded(v1::RunState state) {
  return state == v1::RUN_STATE_SUCCEEDED || state == v1::RUN_STATE_FAILED ||
         state == v1::RUN_STATE_CANCELLED;
}

bool HasEnded(v1::JobState state) {
  return state == v1::JOB_STATE_SUCCEEDED || state == v1::JOB_STATE_FAILED ||
         state == v1::JOB_STATE_CANCELLED || state == v1::JOB_STATE_SKIPPED;
}

const v1::Attempt* LatestAttempt(const v1::Job& job) {
  if (job.attempts().empty() || job.attempts().rbegin()->before_retry()) return nullptr;
  return &*job.attempts().rbegin();
}

const v1::Attempt* MainAttempt(const v1::Job& job) {
  for (const v1::Attempt& attempt : job.attempts()) {
    if (!attempt.before_retry() && attempt.has_outcome() && Succeeded(attempt.outcome())) {
      return &attempt;
    }
  }
  return LatestAttempt(job);
}

const google::protobuf::RepeatedPtrField<v1::File>& OutputsOf(const v1::Job& job,
                                                              const v1::Attempt& attempt) {
  const bool counts = &attempt == MainAttempt(job) && attempt.outcome().outputs().empty();
  return counts ? job.outputs() : attempt.outcome().outputs();
}

v1::Outcome Failure(v1::FailureKind kind, const std::string& message) {
  v1::Outcome outcome;
  outcome.set_failure(kind);
  // A string field that is not UTF-8 would make the whole message unreadable.
  outcome.set_message(PrintableLines(message));
  return outcome;
}

std::string EnumWord(const google::protobuf::EnumDescriptor& type, int number) {
  const google::protobuf::EnumValueDescriptor* value = type.FindValueByNumber(number);
  if (value == nullptr || number == 0) return "";
  const absl::string_view prefix = absl::StripSuffix(type.value(0)->name(), "UNSPECIFIED");
  return absl::AsciiStrToLower(absl::StripPrefix(value->name(), prefix));
}

}  // namespace buildml
