#include "server/forge/statuses/sender.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/http/posting.h"
#include "server/forge/statuses/forge.h"
#include "server/forge/statuses/reports.h"
#include "server/repos/repo_commands.h"
#include "server/repos/repo_credentials.h"
#include "server/storage/db/repos.h"

namespace buildml::server {
namespace {

struct ForgeAccess {
  v1::Forge forge;
  std::string token;
  // A hash of the API's URL and the token. Repositories with the same one share a rate limit.
  std::string account;
  absl::Time pause;
};

// kNotFound or kDataLoss if there is no token to use.
absl::StatusOr<ForgeAccess> ReadForgeAccess(Database& database, const Vault& vault,
                                            const std::string& repository) {
  ASSIGN_OR_RETURN(const v1::Repo repo, ReadRepo(database, repository));
  ForgeAccess access = {.forge = repo.forge()};
  ASSIGN_OR_RETURN(access.token, ReadCredential(database, vault, repository, kStatusToken));
  if (access.token.empty()) return absl::NotFoundError("the status token has been forgotten");
  access.account = Sha256Hex(absl::StrCat(access.forge.api_url(), " ", access.token));
  ASSIGN_OR_RETURN(access.pause, ReadStatusPause(database, access.account));
  return access;
}

absl::StatusOr<http::Reply> SendStatus(const ForgeAccess& access, const v1::CommitStatus& status,
                                       const std::string& public_url,
                                       const std::function<bool()>& cancelled) {
  http::Request request = StatusRequest(access.forge, access.token, status, public_url);
  request.cancelled = cancelled;
  absl::StatusOr<http::Reply> reply = http::Fetch(request);
  if (status.merge_request() == 0 || !reply.ok() || !IsDenial(*reply)) return reply;
  // Few tokens may write to a stranger's fork, so a denial is no failure: the result goes in a
  // comment on the merge request instead.
  std::optional<http::Request> comment =
      CommentRequest(access.forge, access.token, status, public_url);
  if (!comment) return http::Reply{.status = 200};
  comment->cancelled = cancelled;
  return http::Fetch(*comment);
}

}  // namespace

StatusSender::StatusSender(Readers& readers, Loop& loop, const Vault& vault, Notifier& notifier,
                           std::string public_url, absl::Duration spacing)
    : readers_(readers),
      loop_(loop),
      vault_(vault),
      public_url_(std::move(public_url)),
      spacing_(spacing),
      worker_(notifier, {kOutboxTopic, kReposTopic}) {
  worker_.Start("send commit statuses", [this] { return SendDue(); });
}

absl::StatusOr<absl::Time> StatusSender::SendDue() {
  ASSIGN_OR_RETURN(const std::vector<QueuedStatus> first, readers_.Get(FirstStatuses));
  absl::Time next = absl::InfiniteFuture();
  for (const QueuedStatus& queued : first) {
    ASSIGN_OR_RETURN(const absl::Time due, SendIfDue(queued));
    next = std::min(next, due);
  }
  return next;
}

absl::StatusOr<absl::Time> StatusSender::SendIfDue(const QueuedStatus& queued) {
  const absl::StatusOr<ForgeAccess> access =
      readers_.Get(ReadForgeAccess, vault_, queued.repository);
  if (absl::IsUnavailable(access.status())) return access.status();
  StatusVerdict verdict = {.error = std::string(access.status().message())};
  if (access.ok()) {
    const absl::Time due = std::max(queued.due, access->pause);
    if (due > absl::Now()) return due;
    absl::StatusOr<http::Reply> reply =
        SendStatus(*access, queued.status, public_url_, [this] { return worker_.stopping(); });
    if (absl::IsCancelled(reply.status())) return reply.status();
    if (reply.ok()) absl::StrReplaceAll({{access->token, "***"}}, &reply->body);
    verdict = JudgeStatusReply(reply, queued.failures, absl::Now());
  }
  if (absl::Now() - queued.queued > http::kMessageLife) verdict.retry.reset();
  if (!verdict.error.empty()) {
    LogWarning(queued.repository, ": ", verdict.retry ? "cannot yet" : "will not", " set \"",
               queued.status.context(), "\" on ", queued.status.commit(), ": ", verdict.error);
  }
  RETURN_IF_ERROR(loop_.Call([&](LoopContext& ctx) -> absl::Status {
    RETURN_IF_ERROR(RecordStatusTry(ctx.database, queued.id, verdict.error, verdict.retry));
    if (!access.ok()) return absl::OkStatus();
    return SaveStatusPause(ctx.database, access->account,
                           std::max(verdict.pause, ctx.now + spacing_));
  }));
  return absl::Now();
}

}  // namespace buildml::server
