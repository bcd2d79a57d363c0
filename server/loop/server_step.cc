#include "server/loop/server_step.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace buildml::server {

std::string WaitingFor(const std::string& what, absl::Time since) {
  return absl::StrCat("waiting for ", what,
                      absl::FormatTime(" since %Y-%m-%d %H:%M:%S UTC", since, absl::UTCTimeZone()));
}

void StepContext::ShowWait(std::vector<JobOrder> orders, std::string reason) const {
  Post([orders = std::move(orders), reason = std::move(reason)](LoopContext& ctx) {
    for (const JobOrder& order : orders) ctx.scheduler.OnStepWaiting(order, reason);
    return absl::OkStatus();
  });
}

}  // namespace buildml::server
