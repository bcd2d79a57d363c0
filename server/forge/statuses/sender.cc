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

constexpr size_t kMostForges = 64;
constexpr absl::Duration kPauseAfterFailedRound = absl::Seconds(5);

struct ForgeAccess {
  v1::Forge forge;
  // A hash of the API's URL and the token, or the App's installation. Repositories with the same
  // one share a rate limit.
  std::string account;
  absl::Time pause;
};

// kNotFound or kDataLoss if there is no token or App to use.
absl::StatusOr<ForgeAccess> ReadForgeAccess(Database& database, const Vault& vault,
                                            const std::string& repository) {
  ASSIGN_OR_RETURN(const v1::Repo repo, ReadRepo(database, repository));
  ForgeAccess access = {.forge = repo.forge()};
  std::string identity;
  if (repo.github_app().empty()) {
    ASSIGN_OR_RETURN(identity, ReadCredential(database, vault, repository, kStatusToken));
    if (identity.empty()) return absl::NotFoundError("the status token has been forgotten");
  } else {
    // An App has one installation for each owner.
    const std::string& project = access.forge.project();
    identity = absl::StrCat("app ", repo.github_app(), " ", project.substr(0, project.find('/')));
  }
  access.account = Sha256Hex(absl::StrCat(access.forge.api_url(), " ", identity));
  ASSIGN_OR_RETURN(access.pause, ReadStatusPause(database, access.account));
  return access;
}

absl::StatusOr<http::Reply> SendStatus(const ForgeToken& token, const v1::CommitStatus& status,
                                       const std::string& public_url,
                                       const std::function<bool()>& cancelled) {
  http::Request request = StatusRequest(token.forge, token.value, status, public_url);
  request.cancelled = cancelled;
  absl::StatusOr<http::Reply> reply = http::Fetch(request);
  if (status.merge_request() == 0 || !reply.ok() || !IsDenial(*reply)) return reply;
  // Few tokens may write to a stranger's fork, so a denial is no failure: the result goes in a
  // comment on the merge request instead.
  std::optional<http::Request> comment =
      CommentRequest(token.forge, token.value, status, public_url);
  if (!comment) return http::Reply{.status = 200};
  comment->cancelled = cancelled;
  return http::Fetch(*comment);
}

}  // namespace

StatusSender::StatusSender(Readers& readers, Loop& loop, const Vault& vault, ForgeTokens& tokens,
                           Notifier& notifier, std::string public_url, absl::Duration spacing)
    : readers_(readers),
      loop_(loop),
      vault_(vault),
      tokens_(tokens),
      notifier_(notifier),
      public_url_(std::move(public_url)),
      spacing_(spacing),
      senders_({.threads = kMostForges}),
      worker_(notifier, {kOutboxTopic, kReposTopic}) {
  worker_.Start("send commit statuses", [this] { return StartDue(); });
}

StatusSender::~StatusSender() {
  worker_.Stop();
  senders_.Stop();
}

absl::StatusOr<absl::Time> StatusSender::StartDue() {
  // The copy is made before the outbox is read, or a round that ended in between would be repeated.
  std::map<std::string, absl::Time> free_from;
  {
    const absl::MutexLock lock(&mutex_);
    free_from = free_from_;
  }
  ASSIGN_OR_RETURN(const std::vector<QueuedStatus> first, readers_.Get(FirstStatuses));
  absl::Time next = absl::InfiniteFuture();
  std::map<std::string, std::vector<QueuedStatus>> rounds;
  for (const QueuedStatus& queued : first) {
    const absl::StatusOr<ForgeAccess> access =
        readers_.Get(ReadForgeAccess, vault_, queued.repository);
    if (absl::IsUnavailable(access.status())) return access.status();
    const std::string forge = access.ok() ? access->forge.api_url() : "";
    const absl::Time due = std::max(
        free_from[forge], access.ok() ? std::max(queued.due, access->pause) : absl::Time());
    if (due > absl::Now()) {
      next = std::min(next, due);
    } else {
      rounds[forge].push_back(queued);
    }
  }
  const absl::MutexLock lock(&mutex_);
  for (auto& round : rounds) {
    free_from_[round.first] = absl::InfiniteFuture();
    senders_.Post([this, round = std::move(round)] { SendRound(round.first, round.second); });
  }
  return next;
}

void StatusSender::SendRound(const std::string& forge, const std::vector<QueuedStatus>& round) {
  absl::Status status = loop_.barrier().Wait([this] { return worker_.stopping(); });
  for (const QueuedStatus& queued : round) {
    if (status.ok()) status = SendIfDue(queued);
  }
  if (!status.ok() && !worker_.stopping()) {
    LogWarning("cannot send commit statuses: ", status.message());
  }
  {
    const absl::MutexLock lock(&mutex_);
    free_from_[forge] = status.ok() ? absl::InfinitePast() : absl::Now() + kPauseAfterFailedRound;
  }
  notifier_.Notify(kOutboxTopic);
}

absl::StatusOr<StatusVerdict> StatusSender::Send(const QueuedStatus& queued) {
  const std::function<bool()> cancelled = [this] { return worker_.stopping(); };
  for (bool may_renew = true;; may_renew = false) {
    const absl::StatusOr<ForgeToken> token =
        tokens_.Get(queued.repository, ForgePurpose::kStatuses, cancelled);
    if (absl::IsCancelled(token.status())) return token.status();
    if (!token.ok()) return JudgeMissingToken(token.status(), queued.failures, absl::Now());
    absl::StatusOr<http::Reply> reply = SendStatus(*token, queued.status, public_url_, cancelled);
    if (absl::IsCancelled(reply.status())) return reply.status();
    if (reply.ok()) {
      // A token that lost its repository or permission is renewed too, for an error that says so.
      const bool is_refused = reply->status == 401 || IsDenial(*reply);
      if (is_refused && may_renew && tokens_.Discard(*token)) continue;
      absl::StrReplaceAll({{token->value, "***"}}, &reply->body);
    }
    return JudgeStatusReply(token->forge.kind(), reply, queued.failures, absl::Now());
  }
}

absl::Status StatusSender::SendIfDue(const QueuedStatus& queued) {
  const absl::StatusOr<ForgeAccess> access =
      readers_.Get(ReadForgeAccess, vault_, queued.repository);
  if (absl::IsUnavailable(access.status())) return access.status();
  StatusVerdict verdict = {.error = std::string(access.status().message())};
  if (access.ok()) {
    if (access->pause > absl::Now()) return absl::OkStatus();
    ASSIGN_OR_RETURN(verdict, Send(queued));
  }
  if (absl::Now() - queued.queued > http::kMessageLife) verdict.retry.reset();
  if (!verdict.error.empty()) {
    LogWarning(queued.repository, ": ", verdict.retry ? "cannot yet" : "will not", " set \"",
               queued.status.context(), "\" on ", queued.status.commit(), ": ", verdict.error);
  }
  return loop_.Call([&](LoopContext& ctx) -> absl::Status {
    RETURN_IF_ERROR(RecordStatusTry(ctx.database, queued.id, verdict.error, verdict.retry));
    if (!access.ok()) return absl::OkStatus();
    return SaveStatusPause(ctx.database, access->account,
                           std::max(verdict.pause, ctx.now + spacing_));
  });
}

}  // namespace buildml::server
