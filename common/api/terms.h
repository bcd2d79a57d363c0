// The meanings of the API's values, shared by all three programs.

#ifndef COMMON_API_TERMS_H_
#define COMMON_API_TERMS_H_

#include <google/protobuf/descriptor.h>

#include <string>

#include "buildml/v1/runs.pb.h"
#include "buildml/v1/work.pb.h"

namespace buildml {

// The version of AgentService that these programs speak.
inline constexpr int kProtocolVersion = 1;

// The scope that every run may read.
inline constexpr char kProtectedScope[] = "protected";
// A run of a fork's pull request has a scope that starts with this, and so gets the least trust.
inline constexpr char kForkScopePrefix[] = "fork:";
// The prefix of the scope of an admin's working tree.
inline constexpr char kUserScopePrefix[] = "user:";
// The start of the cache scope of a working tree sent with a token that is not an admin's.
inline constexpr char kTreeScopePrefix[] = "tree:";

inline bool IsWorkingTree(const v1::Run& run) {
  return run.scope().starts_with(kUserScopePrefix) || run.scope().starts_with(kTreeScopePrefix);
}

bool HasEnded(v1::RunState state);
bool HasEnded(v1::JobState state);

inline bool Succeeded(const v1::Outcome& outcome) {
  return outcome.failure() == v1::FAILURE_KIND_UNSPECIFIED;
}

// The job's newest attempt since it was last retried, or null.
const v1::Attempt* LatestAttempt(const v1::Job& job);
// The attempt whose log stands for the job: the one that succeeded, or else the latest. May be
// null.
const v1::Attempt* MainAttempt(const v1::Job& job);
// The files that one of the job's attempts left.
const google::protobuf::RepeatedPtrField<v1::File>& OutputsOf(const v1::Job& job,
                                                              const v1::Attempt& attempt);

v1::Outcome Failure(v1::FailureKind kind, const std::string& message);

// The commit that a checkout's files come from.
inline const std::string& FilesCommit(const v1::Checkout& checkout) {
  return checkout.snapshot().empty() ? checkout.commit() : checkout.snapshot();
}

// "out_of_memory" for FAILURE_KIND_OUT_OF_MEMORY. Empty for the zero value and unknown ones.
std::string EnumWord(const google::protobuf::EnumDescriptor& type, int number);

template <typename Enum>
std::string EnumWord(Enum value) {
  return EnumWord(*google::protobuf::GetEnumDescriptor<Enum>(), value);
}

}  // namespace buildml

#endif  // COMMON_API_TERMS_H_
