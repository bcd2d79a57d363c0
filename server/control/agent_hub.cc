#include "server/control/agent_hub.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "common/api/times.h"
#include "common/base/log.h"

namespace buildml::server {
namespace {

constexpr std::chrono::seconds kListingTimeout(15);

bool HasName(const v1::HostImage& held, const ImageReference& wanted) {
  return absl::c_any_of(held.references(), [&wanted](const std::string& text) {
    const absl::StatusOr<ImageReference> name = ImageReference::Parse(text);
    return name.ok() && wanted.Names(*name);
  });
}

template <typename Visitor>
void ForEachFitting(const Fleet& fleet, const Need& need, Visitor visit) {
  for (const Cohort* cohort : fleet.CohortsFor(need)) {
    for (const auto& [name, agent] : cohort->members()) {
      if (!IsLargeEnough(agent->host(), need.requirements)) continue;
      visit(*agent, agent->Obstacle(need).empty());
    }
  }
}

ImagesOnAgents Search(const Fleet& fleet, const Need& need, const ImageReference& image) {
  std::map<bool, std::set<std::pair<absl::Time, std::string>, std::greater<>>> by_service;
  ForEachFitting(fleet, need, [&](const Agent& agent, bool in_service) {
    for (const v1::HostImage& held : agent.record.images()) {
      if (!HasName(held, image)) continue;
      by_service[in_service].emplace(FromProto(held.create_time()), held.id());
    }
  });
  ImagesOnAgents found = {.asked = fleet.WhyNoHost(need).empty()};
  for (const auto& [time, id] : by_service[by_service.contains(true)]) found.ids.push_back(id);
  return found;
}

}  // namespace

AgentHub::AgentHub(Loop& loop)
    : loop_(loop), switchboard_(std::bind_front(&AgentHub::OnAttachment, this)) {}

void AgentHub::OnMessage(const Stream& stream, v1::AttachRequest message) {
  if (message.has_load() && PassLoad(stream, message.load())) {
    message.clear_load();
    if (message.ByteSizeLong() == 0) return;
  }
  loop_.PostToScheduler([this, stream, message = std::move(message)](
                            Turn& turn) { return Handle(turn, stream, message); },
                        [stream](const absl::Status& status) {
                          if (!status.ok()) stream->Close(status);
                        });
}

absl::Status AgentHub::Handle(Turn& turn, const Stream& stream, const v1::AttachRequest& message) {
  absl::Status status = switchboard_.OnMessage(turn.scheduler, stream, message, turn.now);
  if (status.ok()) {
    if (message.has_load()) PassLoad(stream, message.load());
    Answered(*switchboard_.NameOf(stream), message.listed_images());
  } else if (message.has_hello()) {
    LogWarning("refused an agent: ", status.message());
  }
  return status;
}

void AgentHub::OnClosed(const Stream& stream) {
  loop_.PostToScheduler([this, stream](Turn& turn) {
    if (const std::string* const name = switchboard_.NameOf(stream)) {
      LogInfo("agent ", *name, " disconnected");
    }
    switchboard_.OnClosed(turn.scheduler, stream, turn.now);
    return absl::OkStatus();
  });
}

void AgentHub::OnAttachment(const std::string& agent, const Stream& stream, bool attached) {
  if (attached) {
    LogInfo("agent ", agent, " connected");
  } else {
    Answered(agent, last_listing_);
    listed_.erase(agent);
  }
  const std::scoped_lock lock(load_mutex_);
  if (attached) {
    load_senders_[stream.get()] = agent;
  } else {
    load_senders_.erase(stream.get());
  }
}

void AgentHub::SetLoadHook(LoadHook hook) {
  const std::scoped_lock lock(load_mutex_);
  load_hook_ = std::move(hook);
}

bool AgentHub::PassLoad(const Stream& stream, const v1::HostLoad& load) {
  const std::scoped_lock lock(load_mutex_);
  const auto sender = load_senders_.find(stream.get());
  if (sender == load_senders_.end()) return false;
  if (load_hook_) load_hook_(sender->second, load);
  return true;
}

absl::Status AgentHub::SendToHolder(const std::string& attempt_id,
                                    const v1::AttachResponse& message) {
  return loop_.Call([&](Turn& turn) {
    const Execution* const execution = turn.scheduler.FindAttempt(attempt_id);
    if (execution == nullptr) return absl::NotFoundError("the attempt is not under way");
    const Agent& agent = turn.scheduler.fleet().agents().at(execution->latest().agent());
    if (!agent.online) return absl::UnavailableError("agent " + agent.name() + " is not connected");
    turn.scheduler.Tell(agent, message);
    return absl::OkStatus();
  });
}

absl::StatusOr<ImagesOnAgents> AgentHub::FindImage(const Need& need, const ImageReference& image,
                                                   absl::Time since) {
  int64_t id = 0;
  std::future<void> listed;
  RETURN_IF_ERROR(loop_.Call([&](Turn& turn) {
    v1::AttachResponse order;
    order.set_list_images(id = ++last_listing_);
    ForEachFitting(turn.scheduler.fleet(), need, [&](const Agent& agent, bool in_service) {
      const absl::Time last = listed_.try_emplace(agent.name(), absl::InfinitePast()).first->second;
      if (!in_service || last >= since) return;
      listings_[id].asked = turn.now;
      listings_[id].awaited.insert(agent.name());
      turn.scheduler.Tell(agent, order);
    });
    if (listings_.contains(id)) listed = listings_[id].done.get_future();
    return absl::OkStatus();
  }));
  if (listed.valid()) listed.wait_for(kListingTimeout);

  ImagesOnAgents found;
  RETURN_IF_ERROR(loop_.Call([&](Turn& turn) {
    listings_.erase(id);
    found = Search(turn.scheduler.fleet(), need, image);
    return absl::OkStatus();
  }));
  return found;
}

// A list answers every request up to the one it names.
void AgentHub::Answered(const std::string& agent, int64_t listing) {
  for (auto& [id, open] : listings_) {
    if (id > listing || open.awaited.erase(agent) == 0) continue;
    listed_[agent] = open.asked;
    if (open.awaited.empty()) open.done.set_value();
  }
}

}  // namespace buildml::server
