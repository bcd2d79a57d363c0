#include "common/api/approvals.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/terms.h"
#include "common/api/times.h"

namespace buildml {

std::optional<std::vector<std::string>> AllowedApprovers(const v1::Approval& approval) {
  std::optional<std::vector<std::string>> allowed;
  for (const v1::ApprovalRule& rule : approval.rules()) {
    if (rule.approvers().empty()) continue;
    if (!allowed) allowed.emplace(rule.approvers().begin(), rule.approvers().end());
    std::erase_if(*allowed, [&rule](const std::string& name) {
      return std::count(rule.approvers().begin(), rule.approvers().end(), name) == 0;
    });
  }
  return allowed;
}

bool MayDecide(const v1::Approval& approval, const std::string& token_name) {
  const std::optional<std::vector<std::string>> allowed = AllowedApprovers(approval);
  return !allowed || std::ranges::count(*allowed, token_name) > 0;
}

std::string ApproversPhrase(const v1::Approval& approval) {
  const std::optional<std::vector<std::string>> allowed = AllowedApprovers(approval);
  return allowed ? absl::StrJoin(*allowed, " or ") : "a release or admin token";
}

std::string RuleSourcesPhrase(const v1::Approval& approval) {
  std::vector<std::string> sources;
  for (const v1::ApprovalRule& rule : approval.rules()) {
    if (std::ranges::count(sources, rule.source()) == 0) sources.push_back(rule.source());
  }
  return absl::StrJoin(sources, " and ");
}

std::string DecisionPhrase(const v1::Approval& approval) {
  if (!approval.has_decide_time()) return "";
  const std::string when =
      absl::FormatTime("%F %T UTC", FromProto(approval.decide_time()), absl::UTCTimeZone());
  if (approval.state() == v1::APPROVAL_STATE_TIMED_OUT) return "timed out at " + when;
  return absl::StrCat(EnumWord(approval.state()), " by ", approval.actor(), " at ", when,
                      approval.comment().empty() ? "" : ": ", approval.comment());
}

}  // namespace buildml
