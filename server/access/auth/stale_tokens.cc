#include "server/access/auth/stale_tokens.h"

#include <algorithm>
#include <map>

#include "absl/time/clock.h"
#include "common/api/times.h"
#include "common/base/log.h"
#include "server/storage/db/retention_state.h"
#include "server/storage/db/tokens.h"

namespace buildml::server {
namespace {

constexpr int64_t kStaleTokensPage = 100;

}  // namespace

StaleTokenRemover::StaleTokenRemover(Readers& readers, Loop& loop, Tokens& tokens,
                                     absl::Duration age, absl::Duration interval)
    : readers_(readers), loop_(loop), tokens_(tokens) {
  if (age == absl::ZeroDuration()) return;
  // The first look waits too, since no agent is connected when the server starts.
  const absl::Duration wait = std::max(interval, std::min(age, absl::Hours(1)));
  task_.Start(wait, [this, age, wait] {
    absl::Status status = RemoveExpiredTokens(absl::Now() - age);
    status.Update(RemoveGoneAgents(absl::Now() - age));
    if (!status.ok() && !task_.stopping()) LogWarning("retention: ", status.message());
    return wait;
  });
}

absl::Status StaleTokenRemover::RemoveExpiredTokens(absl::Time limit) {
  for (std::string after; !task_.stopping();) {
    ASSIGN_OR_RETURN(const std::vector<v1::Token> page, tokens_.List(after, kStaleTokensPage));
    if (page.empty()) break;
    after = page.back().name();
    for (const v1::Token& token : page) {
      bool is_stale = token.has_expire_time() && FromProto(token.expire_time()) < limit;
      // An agent that joined and never connected has a token and no record.
      if (token.role() == v1::TOKEN_ROLE_AGENT && FromProto(token.create_time()) < limit) {
        const std::string agent = token.name().substr(token.name().find('/') + 1);
        ASSIGN_OR_RETURN(const auto record, readers_.Get(FindAgentRecord, agent));
        is_stale = !record;
      }
      if (!is_stale) continue;
      const absl::Status revoked = tokens_.Revoke(token.name());
      if (!absl::IsNotFound(revoked)) RETURN_IF_ERROR(revoked);
      if (revoked.ok()) LogInfo("retention deleted the token ", token.name());
    }
  }
  return absl::OkStatus();
}

absl::Status StaleTokenRemover::RemoveGoneAgents(absl::Time limit) {
  ASSIGN_OR_RETURN(auto absences, readers_.Get(ReadAbsences));
  std::vector<std::string> gone;
  for (std::string after;;) {
    std::vector<v1::Agent> page;
    RETURN_IF_ERROR(loop_.Call([&](LoopContext& ctx) -> absl::Status {
      page = ctx.scheduler.ListAgents(after, kStaleTokensPage);
      for (const v1::Agent& agent : page) {
        if (agent.state() != v1::AGENT_STATE_OFFLINE) continue;
        const absl::Time since = FromProto(agent.since_time());
        const auto known = absences.extract(agent.name());
        if (!known || absl::ToUnixMicros(known.mapped().since) != absl::ToUnixMicros(since)) {
          RETURN_IF_ERROR(SaveAbsence(ctx.database, agent.name(), {since, ctx.now}));
        } else if (known.mapped().noticed < limit) {
          gone.push_back(agent.name());
        }
      }
      return absl::OkStatus();
    }));
    if (page.empty()) break;
    after = page.back().name();
  }
  for (const std::string& agent : gone) {
    const absl::Status removed = tokens_.RemoveAgent(agent);
    // It may have come back, or been removed, meanwhile.
    if (absl::IsFailedPrecondition(removed) || absl::IsNotFound(removed)) continue;
    RETURN_IF_ERROR(removed);
    LogInfo("retention forgot the agent ", agent);
    absences.try_emplace(agent);
  }
  for (const auto& over : absences) {
    RETURN_IF_ERROR(
        loop_.Call([&over](LoopContext& ctx) { return DeleteAbsence(ctx.database, over.first); }));
  }
  return absl::OkStatus();
}

}  // namespace buildml::server
