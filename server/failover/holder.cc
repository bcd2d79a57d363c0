#include "server/failover/holder.h"

#include "absl/algorithm/container.h"
#include "common/api/data_folder.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/parallel.h"
#include "server/failover/choice.h"
#include "server/failover/file_follower.h"

namespace buildml::server::failover {
namespace {

// How long a stop waits for the bucket. With the grace for calls, it is within the 30 s that
// Kubernetes gives a Pod by default.
constexpr absl::Duration kClosePatience = absl::Seconds(20);
// In leases: how long a term must go on not to be a short one, and how long copying may fail.
constexpr int kLastingTerm = 4;
constexpr int kLongestFailure = 2;

}  // namespace

Holder::Holder(Settings settings, std::unique_ptr<Folder> folder, std::unique_ptr<Lease> lease,
               bool may_lack_commits)
    : settings_(std::move(settings)),
      bucket_(settings_.bucket),
      folder_(std::move(folder)),
      lease_(std::move(lease)),
      term_(lease_->record().term),
      may_lack_commits_(may_lack_commits),
      start_(SteadyNow()),
      sender_(settings_, *folder_, *lease_) {}

Report Holder::Describe() const {
  return {.is_holder = true,
          .term = term_,
          .is_ready = sender_.is_named(),
          .lag = sender_.Lag(),
          .set_aside_databases = folder_->CountSetAside()};
}

absl::Status Holder::Start() {
  // A first start has only now made the key.
  ASSIGN_OR_RETURN(const std::string key, folder_->KeyFingerprint());
  lease_->Change([&key](LeaseRecord& record) { record.key = key; });
  sender_.Start();
  upkeep_task_.Start(RenewalInterval(settings_.lease), [this] { return KeepUp(); });
  return absl::OkStatus();
}

void Holder::OnServing(std::function<bool()> has_copied_files) {
  if (lease_->record().copy.empty()) has_copied_files_ = std::move(has_copied_files);
  tidy_task_.Start(absl::ZeroDuration(), [this] { return Tidy(); });
}

absl::Status Holder::RaiseMark() {
  RETURN_IF_ERROR(folder_->Change([](FolderState& state) { ++state.mark; }));
  const int64_t mark = folder_->state().mark;
  lease_->Change([mark](LeaseRecord& record) { record.mark = mark; });
  return absl::OkStatus();
}

absl::Duration Holder::KeepUp() {
  // A server that cannot copy its database can promise nothing, but a standby may be able to.
  if (sender_.FailingFor() > kLongestFailure * settings_.lease && !lease_->record().copy.empty()) {
    LogError("the database has not reached the bucket for ", HumanDuration(sender_.Lag()),
             "; this server ends, so that a standby can take over");
    lease_->Change([](LeaseRecord& record) { record.short_terms = kMostShortTerms; });
    lease_->Write().IgnoreError();
    Fence::EndProcessNow();
  }
  if (sender_.is_named() && SteadyNow() - start_ > kLastingTerm * settings_.lease) {
    lease_->Change([](LeaseRecord& record) { record.short_terms = 0; });
  }
  mark_failures_.Note(RaiseMark());
  return RenewalInterval(settings_.lease);
}

absl::Duration Holder::Tidy() {
  if (has_copied_files_) {
    if (!has_copied_files_()) return absl::Milliseconds(100);
    has_copied_files_ = nullptr;
    sender_.AllowFirstCopy();
  }
  absl::Status status = folder_->state().lacks_logs ? FetchLogs() : absl::OkStatus();
  status.Update(DeleteOldCopies());
  tidy_failures_.Note(status);
  return status.ok() ? RenewalInterval(settings_.lease) : settings_.lease;
}

absl::Status Holder::FetchLogs() {
  ASSIGN_OR_RETURN(Vault vault, Vault::Open(folder_->data_dir() / kSecretsKeyFile));
  FileFollower follower(*folder_, settings_.bucket, std::move(vault),
                        [this] { return tidy_task_.stopping(); });
  RETURN_IF_ERROR(follower.FetchMissingLogs());
  LogInfo("this folder has every log that the bucket has");
  return folder_->Change([](FolderState& state) { state.lacks_logs = false; });
}

absl::Status Holder::DeleteOldCopies() {
  const std::vector<std::string> named = sender_.CopiesInUse();
  if (!sender_.is_named() || named == copies_kept_) return absl::OkStatus();
  std::vector<std::string> keys;
  RETURN_IF_ERROR(bucket_.List(kTermsPrefix, [&](const s3::Object& object) {
    const int64_t term = TermOfKey(object.key);
    if (term > 0 && term <= term_ && object.key != TermMarker(term_)) keys.push_back(object.key);
    return tidy_task_.stopping() ? absl::CancelledError("cancelled") : absl::OkStatus();
  }));
  if (sender_.CopiesInUse() != named) return absl::OkStatus();
  constexpr size_t kDeletionsAtOnce = 4;
  RETURN_IF_ERROR(InParallel(keys.size(), kDeletionsAtOnce, [&](size_t index) {
    if (tidy_task_.stopping()) return absl::CancelledError("cancelled");
    const auto holds = [&](const std::string& copy) { return keys[index].starts_with(copy + "/"); };
    return absl::c_any_of(named, holds) ? absl::OkStatus() : bucket_.Delete(keys[index]);
  }));
  copies_kept_ = named;
  return absl::OkStatus();
}

void Holder::Close(const absl::Status& files) {
  upkeep_task_.Stop();
  const absl::Time deadline = SteadyNow() + kClosePatience;
  absl::Status status = SyncDatabase([deadline] { return SteadyNow() > deadline; });
  const bool has_copy = sender_.is_named();
  Stop();
  status.Update(files);
  status.Update(RaiseMark());
  if (status.ok() && has_copy) {
    status = folder_->Change([](FolderState& state) { state.is_handed_over = true; });
    is_handed_over_ = status.ok();
  }
  lease_->Change([](LeaseRecord& record) { record.short_terms = 0; });
  // A reload has until this renewal runs out.
  status.Update(lease_->Write());
  if (!status.ok()) LogWarning("the bucket may lack the last changes: ", status.message());
}

void Holder::Stop() {
  upkeep_task_.Stop();
  tidy_task_.Stop();
  sender_.Stop();
}

void Holder::Release() {
  if (!is_handed_over_) return;
  const absl::Status status = lease_->Release();
  if (!status.ok()) return LogWarning("cannot release the lease: ", status.message());
  LogInfo("released the lease of term ", term_);
}

}  // namespace buildml::server::failover
