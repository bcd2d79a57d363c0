#include "server/agents/connections.h"

#include <algorithm>

#include "common/api/interruptions.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "server/scheduler/pod_names.h"

namespace buildml::server {
namespace {

constexpr std::chrono::seconds kListingTimeout(15);

}  // namespace

AgentConnections::AgentConnections(Loop& loop)
    : loop_(loop), streams_table_(std::bind_front(&AgentConnections::OnAttachment, this)) {}

void AgentConnections::OnMessage(const Stream& stream, v1::AttachRequest message) {
  if (message.has_load() && RecordLoad(stream, message.load())) {
    message.clear_load();
    if (message.ByteSizeLong() == 0) return;
  }
  loop_.PostToScheduler([this, stream, message = std::move(message)](
                            LoopContext& ctx) { return Handle(ctx, stream, message); },
                        [stream](const absl::Status& status) {
                          if (!status.ok()) stream->Close(status);
                        });
}

absl::Status AgentConnections::Handle(LoopContext& ctx, const Stream& stream,
                                      const v1::AttachRequest& message) {
  absl::Status status = streams_table_.OnMessage(ctx.scheduler, stream, message, ctx.now);
  if (status.ok()) {
    if (message.has_load()) RecordLoad(stream, message.load());
    Answered(*streams_table_.NameOf(stream), message.listed_images());
  } else if (message.has_hello()) {
    LogWarning("refused an agent: ", status.message());
  }
  return status;
}

void AgentConnections::OnClosed(const Stream& stream) {
  loop_.PostToScheduler([this, stream](LoopContext& ctx) {
    const std::string* const name = streams_table_.NameOf(stream);
    if (name != nullptr && !IsPodStream(*name)) LogInfo("agent ", *name, " disconnected");
    streams_table_.OnClosed(ctx.scheduler, stream, ctx.now);
    return absl::OkStatus();
  });
}

void AgentConnections::OnAttachment(const std::string& agent, const Stream& stream, bool attached) {
  if (IsPodStream(agent)) return;
  if (attached) {
    LogInfo("agent ", agent, " connected");
    unheard_.Clear(agent);
  } else {
    Answered(agent, last_listing_);
    listed_.erase(agent);
  }
  const absl::MutexLock lock(&load_mutex_);
  if (attached) {
    load_senders_[stream.get()] = agent;
  } else {
    load_senders_.erase(stream.get());
  }
}

std::map<std::string, v1::HostLoad> AgentConnections::Loads() const {
  const absl::MutexLock lock(&load_mutex_);
  return loads_;
}

void AgentConnections::Deliver(Orders orders) {
  AgentStreamTable::Failures failures = streams_table_.Deliver(std::move(orders));
  if (failures.empty()) return;
  loop_.PostToScheduler([this, failures = std::move(failures)](LoopContext& ctx) {
    streams_table_.Fail(ctx.scheduler, failures, ctx.now);
    return absl::OkStatus();
  });
}

void AgentConnections::OnCommitted(const Changes& changes) {
  for (const v1::Attempt& attempt : changes.ended_attempts) {
    if (!WasInterrupted(attempt.outcome())) continue;
    LogInfo("attempt ", attempt.id(), " on ", attempt.agent(), " was ",
            Printable(attempt.outcome().message()));
  }
  for (const v1::Attempt& attempt : changes.ended_attempts) {
    const v1::FailureKind failure = attempt.outcome().failure();
    if ((failure == v1::FAILURE_KIND_AGENT_LOST || failure == v1::FAILURE_KIND_CANCELLED) &&
        !streams_table_.IsAttached(attempt.agent())) {
      unheard_.OnGivenUp(attempt.agent(), attempt.id());
    }
  }
  for (const std::string& agent : changes.removed_agents) unheard_.Clear(agent);
  const absl::MutexLock lock(&load_mutex_);
  for (const std::string& agent : changes.removed_agents) loads_.erase(agent);
}

bool AgentConnections::RecordLoad(const Stream& stream, const v1::HostLoad& load) {
  const absl::MutexLock lock(&load_mutex_);
  const auto sender = load_senders_.find(stream.get());
  if (sender == load_senders_.end()) return false;
  loads_[sender->second] = load;
  return true;
}

absl::Status AgentConnections::SendToAgentOf(const std::string& attempt_id,
                                             const v1::AttachResponse& message) {
  return loop_.Call([&](LoopContext& ctx) {
    const std::optional<RunningAttempt> running = ctx.scheduler.FindRunning(attempt_id);
    return running ? ctx.scheduler.Tell(running->attempt.agent(), message)
                   : absl::NotFoundError("the attempt is not under way");
  });
}

absl::StatusOr<ImagesOnAgents> AgentConnections::FindImage(const HostRequirements& need,
                                                           const ImageReference& image,
                                                           absl::Time since) {
  int64_t id = 0;
  std::future<void> listed;
  RETURN_IF_ERROR(loop_.Call([&](LoopContext& ctx) {
    v1::AttachResponse order;
    order.set_list_images(id = ++last_listing_);
    for (const std::string& agent : ctx.scheduler.AgentsReadyFor(need)) {
      const absl::Time last = listed_.try_emplace(agent, absl::InfinitePast()).first->second;
      if (last >= since || !ctx.scheduler.Tell(agent, order).ok()) continue;
      listings_[id].asked = ctx.now;
      listings_[id].awaited.insert(agent);
    }
    if (listings_.contains(id)) listed = listings_[id].done.get_future();
    return absl::OkStatus();
  }));
  if (listed.valid()) listed.wait_for(kListingTimeout);

  ImagesOnAgents found;
  RETURN_IF_ERROR(loop_.Call([&](LoopContext& ctx) {
    listings_.erase(id);
    found = ctx.scheduler.FindImage(need, image);
    return absl::OkStatus();
  }));
  return found;
}

// Notes that `agent` has answered the request for images numbered `listing`, and with it all
// earlier ones. Wakes each FindImage that has no other agent to wait for.
void AgentConnections::Answered(const std::string& agent, int64_t listing) {
  for (auto& [id, open] : listings_) {
    if (id > listing || open.awaited.erase(agent) == 0) continue;
    listed_[agent] = open.asked;
    if (open.awaited.empty()) open.done.set_value();
  }
}

}  // namespace buildml::server
