#include "agent/logic/reconnect_policy.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

// How often the same complaint is logged.
constexpr absl::Duration kComplaintInterval = absl::Minutes(1);

// Names the thing that the server refused, if no retry can help.
const char* Refused(const absl::Status& status) {
  if (absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status)) return "token";
  if (absl::IsFailedPrecondition(status)) return "protocol version";
  return absl::IsInvalidArgument(status) ? "settings" : nullptr;
}

}  // namespace

absl::StatusOr<ReconnectPolicy::Plan> ReconnectPolicy::After(const absl::Status& status,
                                                             bool attached, absl::Time now,
                                                             double chance) {
  if (const char* what = Refused(status)) {
    return Annotate(status,
                    absl::StrCat("the server at ", address_, " refused this agent's ", what));
  }
  if (gives_way_ && absl::IsAlreadyExists(status)) return status;
  Plan plan;
  if (attached) {
    // The backoff starts over unless another agent took the stream (kAborted). Two agents with one
    // identity would otherwise take it from each other as fast as they can.
    if (!absl::IsAborted(status)) backoff_ = Backoff();
    next_complaint_ = absl::InfinitePast();
    plan.complaint =
        absl::StrCat("lost the server at ", address_, "; jobs go on: ", status.message());
  } else if (now >= next_complaint_ || status.code() != last_code_) {
    next_complaint_ = now + kComplaintInterval;
    plan.complaint =
        absl::StrCat(absl::IsUnavailable(status) ? "cannot reach" : "cannot join",
                     " the server at ", address_, " and will keep trying: ", status.message());
  }
  last_code_ = status.code();
  plan.pause = backoff_.Next(chance);
  return plan;
}

}  // namespace buildml::agent
