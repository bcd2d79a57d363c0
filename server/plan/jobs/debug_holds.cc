#include "server/plan/jobs/debug_holds.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/api/times.h"
#include "common/base/status.h"
#include "common/pipeline/selector.h"
#include "server/plan/jobs/cell_choice.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kUsualHoldTime = absl::Minutes(30);

absl::StatusOr<absl::Duration> HoldTime(const v1::RunRequest& request, absl::Duration longest) {
  if (!request.has_hold_time()) return std::min(kUsualHoldTime, longest);
  const absl::Duration time = FromProto(request.hold_time());
  if (time > absl::ZeroDuration() && time <= longest) return time;
  return absl::InvalidArgumentError(absl::StrCat("a hold must last more than 0 and at most ",
                                                 HumanDuration(longest), " (limits.hold_time)"));
}

// The start of the keys in RunPlan.holds that are for a job whose cells were not known when the run
// was submitted. The rest of such a key is the selector.
std::string LaterCellsOf(const std::string& name) { return pipeline::PlainName(name) + "\n"; }

}  // namespace

absl::Status PlanHolds(const v1::RunRequest& request, const std::vector<pipeline::Cell>& cells,
                       absl::Duration longest, records::RunPlan& plan) {
  ASSIGN_OR_RETURN(const absl::Duration time, HoldTime(request, longest));
  v1::Hold hold;
  *hold.mutable_time() = ToProto(time);
  hold.set_on_failure(request.hold_on_failure());
  if (hold.on_failure()) (*plan.mutable_holds())[""] = hold;

  hold.set_before_script(true);
  for (const std::string& selector : request.hold()) {
    absl::StatusOr<std::vector<int>> matches = SelectCells(cells, selector);
    if (!matches.ok()) {
      return absl::InvalidArgumentError(absl::StrCat("--hold: ", matches.status().message()));
    }
    if (std::ranges::none_of(*matches, [&cells](int cell) { return cells[cell].has_script; })) {
      return absl::InvalidArgumentError(absl::StrCat("--hold: ", cells[matches->front()].name,
                                                     " has no \"run\" script to pause before"));
    }
    for (const int cell : *matches) {
      const std::string& name = cells[cell].name;
      (*plan.mutable_holds())[cells[cell].placeholder ? LaterCellsOf(name) + selector : name] =
          hold;
    }
  }
  return absl::OkStatus();
}

std::optional<v1::Hold> HoldOf(const records::RunPlan& plan, const pipeline::Cell& cell) {
  auto found = plan.holds().find(cell.name);
  if (found == plan.holds().end()) {
    const std::string start = LaterCellsOf(cell.name);
    found = std::find_if(plan.holds().begin(), plan.holds().end(), [&](const auto& hold) {
      return hold.first.starts_with(start) &&
             pipeline::SelectJobs({cell.name}, hold.first.substr(start.size())).ok();
    });
  }
  if (found == plan.holds().end()) found = plan.holds().find("");
  if (!cell.has_script || found == plan.holds().end()) return std::nullopt;
  return found->second;
}

}  // namespace buildml::server
