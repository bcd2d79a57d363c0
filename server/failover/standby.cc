#include "server/failover/standby.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/api/data_folder.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "server/maintenance/bucket_ownership.h"
#include "server/storage/db/migrate.h"

namespace buildml::server::failover {
namespace {

constexpr int kLooksPerLease = 15;
// The pauses between passes, in `interval`s. Each is also several times as long as the pass took.
constexpr int kFilePause = 5;
constexpr int kLogPause = 30;
constexpr int kPausePerWork = 5;

absl::Duration PauseAfter(absl::Time start, absl::Duration least) {
  return std::max(least, (SteadyNow() - start) * kPausePerWork);
}

// Whether trying again may help.
bool IsPassing(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsAborted(status);
}

// Zero if the bucket has no object of any term.
absl::StatusOr<int64_t> ReadLastTerm(const s3::Bucket& bucket) {
  int64_t last = 0;
  RETURN_IF_ERROR(bucket.List(kTermsPrefix, [&last](const s3::Object& object) {
    last = std::max(last, TermOfKey(object.key));
    return absl::OkStatus();
  }));
  return last;
}

absl::Status ProvideSecretsKey(const Settings& settings, const Path& data_dir) {
  if (settings.secrets_key_file.empty()) return absl::OkStatus();
  // Reads the file first, since Vault::Open would make a missing one.
  ASSIGN_OR_RETURN(const std::string text, ReadFile(settings.secrets_key_file, KiB(1)));
  const absl::StatusOr<Vault> given = Vault::Open(settings.secrets_key_file);
  if (!given.ok()) {
    return absl::InvalidArgumentError(settings.secrets_key_file +
                                      " must hold 64 lower-case hex digits, as secrets.key does");
  }
  const Path file = data_dir / kSecretsKeyFile;
  if (!Exists(file)) return WriteFileDurably(file, text, 0600);
  ASSIGN_OR_RETURN(const Vault own, Vault::Open(file));
  if (own.Sign("") == given->Sign("")) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(settings.secrets_key_file, " is not the key in ", file.string()));
}

}  // namespace

absl::Status CheckSettings(const Settings& settings, const Path& data_dir) {
  RETURN_IF_ERROR(CheckLitestream(settings.litestream));
  const s3::Bucket bucket(settings.bucket);
  RETURN_IF_ERROR(Folder::CheckBucket(data_dir, bucket.name()));
  const absl::Status status =
      CheckConditionalWrites(bucket, LeaseCallTimeout(settings.lease), false);
  return IsPassing(status) && !s3::IsRefusal(status) ? absl::OkStatus() : status;
}

absl::Status TakeOverByHand(const Path& data_dir, const StorageSettings& storage) {
  const absl::StatusOr<std::string> owner =
      storage.s3 ? s3::Bucket(*storage.s3).Get(kOwnerKey) : std::string();
  // A lease that could not be read would not be waited for.
  if (!absl::IsNotFound(owner.status()))
    RETURN_IF_ERROR(Annotate(owner.status(), "cannot take over"));
  const absl::StatusOr<LeaseRecord> lease = ParseLease(owner.value_or(""));
  return TakeOver(data_dir, storage, [&]() -> absl::Status {
    if (lease.ok() && !lease->is_released) {
      LogInfo("waiting ", HumanDuration(lease->duration), " for the lease of ", lease->holder);
      absl::SleepFor(lease->duration);
    }
    return Folder::Forget(data_dir);
  });
}

absl::StatusOr<std::unique_ptr<Standby>> Standby::Start(const Settings& settings,
                                                        const Path& data_dir) {
  RETURN_IF_ERROR(CheckLitestream(settings.litestream));
  ASSIGN_OR_RETURN(std::unique_ptr<Folder> folder, Folder::Open(data_dir));
  absl::StatusOr<Fd> lock = LockFile(data_dir / kDataLockFile);
  if (absl::IsAlreadyExists(lock.status())) {
    return absl::AlreadyExistsError(absl::StrCat("another server is using ", data_dir.string()));
  }
  RETURN_IF_ERROR(lock.status());
  RETURN_IF_ERROR(Folder::CheckBucket(data_dir, s3::Bucket(settings.bucket).name()));
  RETURN_IF_ERROR(ProvideSecretsKey(settings, data_dir));
  // A holder that was killed has left it behind.
  RETURN_IF_ERROR(RemoveTree(data_dir / "endpoints.json"));
  ContainThisProcess();

  std::unique_ptr<Standby> standby(new Standby(settings, std::move(folder), *std::move(lock)));
  const absl::Status looked = standby->Look();
  if (s3::IsRefusal(looked)) return Annotate(looked, "cannot use the bucket");
  if (!IsPassing(looked)) RETURN_IF_ERROR(looked);
  if (standby->lease_ != nullptr && !standby->takes_copy_) {
    standby->Watch();
  } else {
    standby->watch_task_.Start(absl::ZeroDuration(),
                               [self = standby.get()] { return self->Watch(); });
  }
  return standby;
}

Standby::Standby(Settings settings, std::unique_ptr<Folder> folder, Fd data_lock)
    : settings_(std::move(settings)),
      bucket_(settings_.bucket),
      process_(RandomHex(16)),
      folder_(std::move(folder)),
      data_lock_(std::move(data_lock)),
      report_{.set_aside_databases = folder_->CountSetAside()} {}

Standby::~Standby() {
  is_stopping_ = true;
  watch_task_.Stop();
  file_task_.Stop();
  log_task_.Stop();
  if (lease_ != nullptr && outcome_.ok()) lease_->Release().IgnoreError();
}

Report Standby::Describe() const {
  const absl::MutexLock lock(&mutex_);
  return report_;
}

absl::StatusOr<std::unique_ptr<Holder>> Standby::Finish() {
  watch_task_.Stop();
  RETURN_IF_ERROR(outcome_);
  database_.reset();
  files_.reset();
  data_lock_.Close();
  return std::make_unique<Holder>(settings_, std::move(folder_), std::move(lease_),
                                  takes_copy_ && !was_released_);
}

void Standby::SetReason(int64_t term, const std::string& reason) {
  if (std::exchange(reason_, reason) != reason) LogInfo("standing by: ", reason);
  const absl::MutexLock lock(&mutex_);
  report_.term = std::max(report_.term, term);
}

absl::Duration Standby::Watch() {
  absl::Status status = lease_ == nullptr ? Look() : absl::OkStatus();
  if (lease_ == nullptr && (status.ok() || IsPassing(status))) {
    // The message is left out after the first, since it changes from one try to the next.
    constexpr char kOutage[] = "the bucket is out of reach: ";
    if (absl::IsUnavailable(status) && !reason_.starts_with(kOutage)) {
      SetReason(0, absl::StrCat(kOutage, status.message()));
    }
    return settings_.lease / kLooksPerLease;
  }
  if (status.ok()) status = BeginTerm();
  if (!absl::IsCancelled(status)) outcome_ = status;
  is_done_ = !absl::IsCancelled(status);
  return absl::InfiniteDuration();
}

absl::StatusOr<Candidate> Standby::DescribeSelf() const {
  static const int64_t kFormat = std::ssize(Migrations());
  ASSIGN_OR_RETURN(std::string key, folder_->KeyFingerprint());
  return Candidate{.state = folder_->state(),
                   .place = folder_->place(),
                   .has_database = folder_->HasDatabase(),
                   .folder_id = ReadFile(folder_->data_dir() / kFolderIdFile).value_or(""),
                   .key = std::move(key),
                   .format = kFormat,
                   .lease = settings_.lease};
}

absl::Status Standby::Look() {
  const absl::Duration timeout = LeaseCallTimeout(settings_.lease);
  if (!has_checked_bucket_) {
    // A folder that has served has seen the race pass, and its restart should be quick.
    RETURN_IF_ERROR(CheckConditionalWrites(bucket_, timeout, folder_->state().term == 0));
    has_checked_bucket_ = true;
  }
  const absl::Time asked = SteadyNow();
  const absl::StatusOr<s3::Version> owner = bucket_.GetVersion(kOwnerKey, timeout);
  if (!absl::IsNotFound(owner.status())) RETURN_IF_ERROR(owner.status());
  const std::string etag = owner.ok() ? owner->etag : "";
  const absl::Duration still = stillness_.Note(etag, asked, SteadyNow(), settings_.lease / 2);
  ASSIGN_OR_RETURN(const int64_t last_term, owner.ok() ? 0 : ReadLastTerm(bucket_));
  ASSIGN_OR_RETURN(const Candidate self, DescribeSelf());
  const absl::StatusOr<Choice> choice =
      Choose(owner.ok() ? std::optional(owner->bytes) : std::nullopt, last_term > 0, self);
  RETURN_IF_ERROR(Annotate(choice.status(), bucket_.name()));

  const bool follows = choice->data == Choice::Data::kCopy;
  if (follows && !files_) RETURN_IF_ERROR(StartFollowing());
  const std::string copy = follows ? choice->lease.copy : "";
  if (const absl::MutexLock lock(&mutex_); std::exchange(copy_, copy) != copy || !follows) {
    // Before the first term there is nothing to have caught up with.
    report_.is_ready = choice->data == Choice::Data::kOwnFolder && choice->lease.term > 0;
    if (follows) file_task_.Request();
  }
  if (choice->data != Choice::Data::kNone && still >= choice->patience) {
    return TakeLease(*choice, etag);
  }
  SetReason(choice->lease.term, choice->reason);
  return absl::OkStatus();
}

absl::Status Standby::TakeLease(const Choice& choice, const std::string& etag) {
  LeaseRecord next = choice.lease;
  const bool is_first = next.term == 0;
  if (is_first) {
    // Terms go on from those before a `--take-over`, or before the bucket was emptied.
    ASSIGN_OR_RETURN(const int64_t last_term, ReadLastTerm(bucket_));
    next.term = std::max(last_term, folder_->state().term);
    ASSIGN_OR_RETURN(next.key, folder_->KeyFingerprint());
  }
  ++next.term;
  next.short_terms = next.place == folder_->place() ? next.short_terms + 1 : 1;
  next.holder = settings_.name;
  next.process = process_;
  next.place = folder_->place();
  next.duration = settings_.lease;
  next.is_released = false;
  was_released_ = choice.lease.is_released;
  takes_copy_ = choice.data == Choice::Data::kCopy;
  // With a copy, the lease goes on naming the old holder's folder until this one is ready.
  if (!takes_copy_) {
    RETURN_IF_ERROR(folder_->Change([&](FolderState& state) {
      if (is_first) state.id = process_;
      next.folder = state.id;
      next.mark = ++state.mark;
    }));
  }
  absl::StatusOr<std::unique_ptr<Lease>> lease = Lease::Take(settings_.bucket, next, etag);
  if (absl::IsNotFound(lease.status())) return absl::AbortedError("the lease has been deleted");
  ASSIGN_OR_RETURN(lease_, std::move(lease));
  LogInfo("took the lease for term ", next.term,
          takes_copy_
              ? absl::StrCat(" from ", choice.lease.holder, ", with the copy in ", next.copy)
              : ", with this folder's own database");
  const absl::MutexLock lock(&mutex_);
  report_.term = next.term;
  return absl::OkStatus();
}

absl::Status Standby::StartFollowing() {
  RETURN_IF_ERROR(folder_->Change([this](FolderState& state) { state.bucket = bucket_.name(); }));
  RETURN_IF_ERROR(folder_->SetAsideDatabase());
  RETURN_IF_ERROR(RemoveTree(folder_->path() / "sent"));
  ASSIGN_OR_RETURN(Vault vault, Vault::Open(folder_->data_dir() / kSecretsKeyFile));
  database_.emplace(settings_, *folder_);
  files_.emplace(*folder_, settings_.bucket, std::move(vault),
                 [this] { return is_interrupted_ || is_stopping_; });
  file_task_.Start(absl::InfiniteDuration(), [this] { return FollowFiles(); });
  log_task_.Start(absl::ZeroDuration(), [this] { return FollowLogs(); });
  const absl::MutexLock lock(&mutex_);
  report_.set_aside_databases = folder_->CountSetAside();
  return absl::OkStatus();
}

absl::Duration Standby::FollowFiles() {
  const absl::Time start = SteadyNow();
  absl::ReleasableMutexLock first(&mutex_);
  const std::string copy = copy_;
  first.Release();
  if (copy.empty()) return absl::InfiniteDuration();
  const absl::StatusOr<bool> has_database = database_->Follow(copy);
  absl::Status status = has_database.status();
  status.Update(files_->UpdateFiles());
  file_failures_.Note(status);
  const absl::MutexLock lock(&mutex_);
  const bool is_ready = status.ok() && *has_database && copy == copy_;
  if (!std::exchange(report_.is_ready, is_ready) && is_ready) {
    LogInfo("ready to take over from the copy in ", copy);
  }
  return PauseAfter(start, settings_.interval * (is_ready ? kFilePause : 1));
}

absl::Duration Standby::FollowLogs() {
  const absl::Time start = SteadyNow();
  log_failures_.Note(files_->UpdateLogs());
  return PauseAfter(start, settings_.interval * kLogPause);
}

absl::Status Standby::BeginTerm() {
  is_interrupted_ = true;
  file_task_.Stop();
  log_task_.Stop();
  is_interrupted_ = false;
  const int64_t term = lease_->record().term;
  const auto prepare = [&]() -> absl::Status {
    RETURN_IF_ERROR(bucket_.Put(TermMarker(term), settings_.name + "\n"));
    return takes_copy_ ? Restore() : absl::OkStatus();
  };
  // A long outage ends these tries by the fence.
  constexpr int kTries = 5;
  absl::Status status = prepare();
  for (int tries = 1; absl::IsUnavailable(status) && tries < kTries && !is_stopping_; ++tries) {
    absl::SleepFor(RenewalInterval(settings_.lease));
    status = prepare();
  }
  RETURN_IF_ERROR(Annotate(status, "cannot take over"));
  RETURN_IF_ERROR(folder_->Change([&](FolderState& state) {
    state.term = term;
    state.bucket = bucket_.name();
    state.is_handed_over = false;
    state.set_aside.clear();
  }));
  // Without its id, a server that lacks `failover` starts here only if the bucket lets it.
  return RemoveTree(folder_->data_dir() / kFolderIdFile);
}

absl::Status Standby::Restore() {
  const LeaseRecord record = lease_->record();
  if (!folder_->HasDatabase()) {
    RETURN_IF_ERROR(folder_->Change([&](FolderState& state) {
      state = {.id = process_,
               .mark = 1,
               .term = record.term,
               .is_handed_over = true,
               .lacks_logs = true,
               .bucket = bucket_.name()};
    }));
    // Litestream catches up while the files are fetched.
    RETURN_IF_ERROR(database_->Follow(record.copy).status());
    RETURN_IF_ERROR(files_->FinishFiles());
    RETURN_IF_ERROR(database_->Install(record.copy, [this] { return is_stopping_.load(); }));
  }
  if (const absl::Status fetched = files_->FetchRecentLogs(); !fetched.ok()) {
    LogWarning("the latest logs will come later: ", fetched.message());
  }
  const FolderState state = folder_->state();
  lease_->Change([&state](LeaseRecord& next) {
    next.folder = state.id;
    next.mark = state.mark;
  });
  return lease_->Write();
}

}  // namespace buildml::server::failover
