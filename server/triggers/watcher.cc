#include "server/triggers/watcher.h"

#include "absl/time/clock.h"
#include "common/base/text.h"
#include "server/control/repo_settings.h"
#include "server/store/repos.h"
#include "server/triggers/deliveries.h"
#include "server/triggers/handler.h"
#include "server/triggers/schedules.h"

namespace buildml::server {
namespace {

// Pushes that turn `before` into `after`.
std::vector<v1::Event> PushesBetween(PolledRefs before, const Mirrors::Refs& after) {
  std::vector<v1::Event> pushes;
  const auto add = [&](const std::string& ref, const std::string& from, const std::string& to) {
    v1::Event& event = pushes.emplace_back();
    event.set_kind(v1::EVENT_KIND_PUSH);
    event.set_ref(ref);
    event.set_before(from);
    event.set_commit(to);
    event.set_deleted(to.empty());
  };
  for (const auto& [ref, commit] : after) {
    if (before[ref] != commit) add(ref, before[ref], commit);
    before.erase(ref);
  }
  for (const auto& [ref, commit] : before) add(ref, commit, "");
  return pushes;
}

}  // namespace

absl::Status RepoWatcher::HandleDue(const v1::Repo& repo) {
  ASSIGN_OR_RETURN(std::vector<v1::Delivery> due,
                   core_.readers.Get(DueDeliveries, repo.name(), absl::Now()));
  for (v1::Delivery& delivery : due) {
    RETURN_IF_ERROR(HandleDelivery(core_, repo, std::move(delivery), cancelled_));
  }
  return ReadSchedules(repo);
}

absl::Status RepoWatcher::Scan(const v1::Repo& repo) {
  absl::Status scanned = ScanOnce(repo);
  const bool failed_before = std::exchange(scan_fails_, !scanned.ok());
  if (scanned.ok() || failed_before) return absl::OkStatus();
  if (cancelled_() || !IsPolled(repo)) return scanned;
  // Said once for each outage, where people look for why nothing was built.
  v1::Delivery failure = PendingDelivery(repo.name(), v1::DELIVERY_SOURCE_POLL, {});
  failure.set_state(v1::DELIVERY_STATE_FAILED);
  failure.set_reason(Printable(scanned.message()));
  RETURN_IF_ERROR(core_.loop.Call([&](Turn& turn) -> absl::Status {
    RETURN_IF_ERROR(ReadRepo(turn.database, repo.name()).status());
    return AddDelivery(turn.database, "", turn.now, failure);
  }));
  return scanned;
}

absl::Status RepoWatcher::ScanOnce(const v1::Repo& repo) {
  const Mirrors::Remote remote = Mirrors::Remote::OfRepo(repo);
  ASSIGN_OR_RETURN(const Mirrors::Refs refs, core_.mirrors.ListRefs(remote, nullptr, cancelled_));
  if (IsPolled(repo)) RETURN_IF_ERROR(AddPushes(repo, refs));
  const auto tip = refs.find("refs/heads/" + repo.default_branch());
  if (tip == refs.end() || tip->second == schedules_of_) return absl::OkStatus();
  RETURN_IF_ERROR(core_.mirrors.Update(remote, "", cancelled_));
  return ReadSchedules(repo);
}

absl::Status RepoWatcher::AddPushes(const v1::Repo& repo, const Mirrors::Refs& refs) {
  ASSIGN_OR_RETURN(const PolledRefs known, core_.readers.Get(ReadPolledRefs, repo.name()));
  if (known == refs) return absl::OkStatus();
  return core_.loop.Call([&](Turn& turn) -> absl::Status {
    ASSIGN_OR_RETURN(const v1::Repo stored, ReadRepo(turn.database, repo.name()));
    if (stored.url() != repo.url()) return absl::OkStatus();
    for (v1::Event& push : PushesBetween(known, refs)) {
      v1::Delivery delivery =
          PendingDelivery(repo.name(), v1::DELIVERY_SOURCE_POLL, std::move(push));
      RETURN_IF_ERROR(AddDelivery(turn.database, "", turn.now, delivery));
    }
    return SavePolledRefs(turn.database, repo.name(), refs);
  });
}

absl::Status RepoWatcher::ReadSchedules(const v1::Repo& repo) {
  ASSIGN_OR_RETURN(const git::Repository mirror,
                   core_.mirrors.Open(Mirrors::MirrorOf(repo.name())));
  ASSIGN_OR_RETURN(const std::string tip, TipOfBranch(mirror, repo.default_branch()));
  if (tip.empty() || tip == schedules_of_) return absl::OkStatus();
  RETURN_IF_ERROR(SyncSchedules(core_, repo, mirror, tip));
  schedules_of_ = tip;
  return absl::OkStatus();
}

}  // namespace buildml::server
