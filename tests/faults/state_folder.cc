#include "tests/faults/state_folder.h"

#include <array>
#include <utility>

#include "common/api/terms.h"

namespace buildml::faults {
namespace {

constexpr char kNoImage[] = "the image has gone";

}  // namespace

bool StateFolder::HasSupervisor(const std::string& id) const {
  const auto found = folders_.find(id);
  return found != folders_.end() && found->second.has_supervisor;
}

std::vector<const v1::Grant*> StateFolder::GrantsInUse() const {
  std::vector<const v1::Grant*> grants;
  for (const auto& [id, folder] : folders_) {
    const bool is_over = folder.rebooted || folder.outcome;
    if (folder.has_supervisor || !is_over) grants.push_back(&folder.order.grant());
  }
  return grants;
}

void StateFolder::StartSupervisor(const std::string& agent, const std::string& id) {
  Folder& folder = folders_.at(id);
  folder.lock = folder.has_supervisor = true;
  ++launches_[id];
  if (world_.OneIn(16)) {
    return EndWithin(absl::Seconds(1), id, Failure(v1::FAILURE_KIND_HOST_FAULT, kNoImage));
  }
  world_.Note(agent, " runs ", id, folder.order.helper() ? " to help " : " for ",
              folder.order.spec().script());
  referee_.OnLaunched(agent, id);
  // Half of the helpers never end by themselves, so the fleet comes to rest only if they are
  // stopped.
  if (folder.order.helper() && world_.OneIn(2)) return;
  // Some outlast a lease, and some end before the server hears that they began.
  const absl::Duration most = world_.OneIn(4) ? absl::Milliseconds(200) : absl::Minutes(2);
  EndWithin(most, id, RandomResult(world_, folder.order));
}

bool StateFolder::LackedImage(const v1::Outcome& result) { return result.message() == kNoImage; }

void StateFolder::StopSupervisor(const std::string& id) {
  EndWithin(absl::Seconds(15), id, Failure(v1::FAILURE_KIND_CANCELLED, ""));
}

void StateFolder::Reboot() {
  std::erase_if(folders_, [this](const auto& entry) {
    const bool lost = world_.OneIn(4);
    if (lost) referee_.OnOrderLost(entry.first);
    return lost;
  });
  for (auto& [id, folder] : folders_) {
    folder.rebooted = true;
    folder.has_supervisor = false;
    folder.wake_agent = nullptr;
    if (world_.OneIn(4)) folder.lock = false;
    // An empty record reads as a success.
    if (folder.result && world_.OneIn(2)) folder.result.emplace();
    if (folder.outcome && world_.OneIn(2)) folder.outcome.emplace();
  }
}

void StateFolder::EndWithin(absl::Duration most, const std::string& id, v1::Outcome result) {
  world_.After(world_.UpTo(most), [this, id, launch = launches_[id], result = std::move(result)] {
    if (!HasSupervisor(id) || launches_[id] != launch) return;
    world_.Note("the job of ", id, " ends ", EnumWord(result.failure()));
    if (Succeeded(result)) referee_.OnSucceeded(id);
    Folder& folder = folders_.at(id);
    folder.result = result;
    folder.has_supervisor = false;
    if (folder.wake_agent) folder.wake_agent();
  });
}

v1::Outcome StateFolder::RandomResult(World& world, const v1::Assignment& assignment) {
  constexpr std::array kFailures = {v1::FAILURE_KIND_SCRIPT, v1::FAILURE_KIND_OUT_OF_MEMORY,
                                    v1::FAILURE_KIND_HOST_FAULT};
  if (world.OneIn(4)) return Failure(kFailures.at(world.Below(kFailures.size())), "in failure");
  v1::Outcome result;
  (*result.mutable_values())["attempt"] = assignment.attempt_id();
  (*result.mutable_values())["script"] = assignment.spec().script();
  return result;
}

}  // namespace buildml::faults
