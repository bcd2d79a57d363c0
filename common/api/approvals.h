// A job's approval: whether it is awaited, who may give it, and words for both.

#ifndef COMMON_API_APPROVALS_H_
#define COMMON_API_APPROVALS_H_

#include <optional>
#include <string>
#include <vector>

#include "buildml/v1/runs.pb.h"

namespace buildml {

// Whether the job waits for a person. Such a job is QUEUED, and has no execution.
inline bool AwaitsApproval(const v1::Job& job) {
  return job.state() == v1::JOB_STATE_QUEUED &&
         job.approval().state() == v1::APPROVAL_STATE_PENDING;
}

// The names of the tokens that every rule allows. Nothing if no rule names any, and then every
// token with the role may decide.
std::optional<std::vector<std::string>> AllowedApprovers(const v1::Approval& approval);
bool MayDecide(const v1::Approval& approval, const std::string& token_name);

// Who may decide, as in "alice or bob".
std::string ApproversPhrase(const v1::Approval& approval);
// The sources of the rules, as in "the pipeline and the server's settings for the index cu128".
std::string RuleSourcesPhrase(const v1::Approval& approval);
// The decision, as in "approved by alice at 2026-03-02 09:14:07 UTC: notes are ready". Empty while
// there is none.
std::string DecisionPhrase(const v1::Approval& approval);

}  // namespace buildml

#endif  // COMMON_API_APPROVALS_H_
