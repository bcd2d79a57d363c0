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
  for (const Pool* pool : fleet.PoolsFor(need)) {
    for (const auto& [name, agent] : pool->members) visit(*agent, agent->Obstacle(need).empty());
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

void AgentHub::OnMessage(const Stream& stream, v1::AttachRequest message) {
  loop_.Post(
      [this, stream, message = std::move(message)](Turn& turn) {
        const auto name = names_.find(stream.get());
        if (name == names_.end()) return Attach(turn, stream, message);
        turn.scheduler.OnAgentMessage(name->second, message, turn.now);
        Answered(name->second, message.listed_images());
        return absl::OkStatus();
      },
      [stream](const absl::Status& status) {
        if (!status.ok()) stream->Close(status);
      });
}

absl::Status AgentHub::Attach(Turn& turn, const Stream& stream, const v1::AttachRequest& hello) {
  if (!hello.has_hello() || !hello.has_host()) {
    return absl::InvalidArgumentError("the stream's first message needs a hello and a host");
  }
  const std::string& name = hello.hello().name();
  if (absl::Status status = turn.scheduler.OnAttach(hello, turn.now); !status.ok()) {
    LogWarning("refused an agent: ", status.message());
    return status;
  }
  Drop(name, absl::AbortedError("a newer stream from this agent has replaced this one"));
  streams_[name] = stream;
  names_[stream.get()] = name;
  LogInfo("agent ", name, " connected");
  return absl::OkStatus();
}

void AgentHub::OnClosed(const Stream& stream) {
  loop_.Post([this, stream](Turn& turn) {
    const auto found = names_.find(stream.get());
    if (found == names_.end()) return absl::OkStatus();
    const std::string name = found->second;
    Drop(name, absl::OkStatus());
    turn.scheduler.OnDetach(name, turn.now);
    LogInfo("agent ", name, " disconnected");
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
      streams_.at(agent.name())->Send(order);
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

void AgentHub::Deliver(const Orders& orders) {
  for (const auto& [name, message] : orders) {
    if (const auto found = streams_.find(name); found != streams_.end()) {
      found->second->Send(message);
    }
  }
}

void AgentHub::CloseAll(const absl::Status& status) {
  while (!streams_.empty()) Drop(std::string(streams_.begin()->first), status);
}

// A list answers every request up to the one it names.
void AgentHub::Answered(const std::string& agent, int64_t listing) {
  for (auto& [id, open] : listings_) {
    if (id > listing || open.awaited.erase(agent) == 0) continue;
    listed_[agent] = open.asked;
    if (open.awaited.empty()) open.done.set_value();
  }
}

void AgentHub::Drop(const std::string& agent, const absl::Status& status) {
  const auto entry = streams_.extract(agent);
  if (entry.empty()) return;
  names_.erase(entry.mapped().get());
  entry.mapped()->Close(status);
  Answered(agent, last_listing_);
  listed_.erase(agent);
}

}  // namespace buildml::server
