#include "server/failover/lease.h"

#include <atomic>

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/parallel.h"
#include "common/base/status.h"
#include "server/maintenance/bucket_ownership.h"

namespace buildml::server::failover {
namespace {

absl::Status ProbeConditions(const s3::Bucket& bucket, const std::string& key,
                             absl::Duration timeout, bool with_race) {
  const auto expect_refusal = [&](const std::string& etag, const char* header) {
    const absl::Status status = bucket.PutIf(key, "refused", etag, timeout).status();
    if (status.ok()) return absl::UnimplementedError(absl::StrCat("it ignores ", header));
    return absl::IsAborted(status) ? absl::OkStatus() : status;
  };
  ASSIGN_OR_RETURN(const std::string first, bucket.PutIf(key, "first", "", timeout));
  RETURN_IF_ERROR(expect_refusal("", "If-None-Match"));
  const absl::StatusOr<std::string> replaced = bucket.PutIf(key, "second", first, timeout);
  // The object has changed if the refusal was of a second try, after an answer that was lost.
  if (absl::IsAborted(replaced.status()) &&
      bucket.GetVersion(key, timeout).value_or(s3::Version()).bytes == "first") {
    return absl::UnimplementedError("it refuses an If-Match with the ETag that it gave");
  }
  RETURN_IF_ERROR(replaced.status());
  const std::string& second = *replaced;
  RETURN_IF_ERROR(expect_refusal(first, "If-Match"));
  ASSIGN_OR_RETURN(const s3::Version read, bucket.GetVersion(key, timeout));
  if (read.bytes != "second" || read.etag != second) {
    return absl::UnimplementedError("a read does not give the last write and its ETag");
  }

  if (!with_race) return absl::OkStatus();
  constexpr size_t kRivals = 2;
  std::atomic<int> winners = 0;
  // A loser may also time out, as it waits for the service's lock.
  RETURN_IF_ERROR(InParallel(kRivals, kRivals, [&](size_t rival) {
    if (bucket.PutIf(key, absl::StrCat(rival), second, timeout).ok()) ++winners;
    return absl::OkStatus();
  }));
  if (winners <= 1) return absl::OkStatus();
  return absl::UnimplementedError("it lets several writes that race pass one If-Match");
}

}  // namespace

absl::Status CheckConditionalWrites(const s3::Bucket& bucket, absl::Duration timeout,
                                    bool with_race) {
  const std::string key = "probes/" + RandomHex(8);
  absl::Status status = ProbeConditions(bucket, key, timeout, with_race);
  if (!absl::IsUnavailable(status)) bucket.Delete(key).IgnoreError();
  if (!absl::IsUnimplemented(status)) return status;
  return absl::FailedPreconditionError(
      absl::StrCat("failover needs conditional writes, and they do not work in ", bucket.name(),
                   ": ", status.message()));
}

absl::StatusOr<std::unique_ptr<Lease>> Lease::Take(const s3::Settings& bucket, LeaseRecord record,
                                                   std::string etag) {
  ASSIGN_OR_RETURN(std::unique_ptr<Fence> fence, Fence::Create());
  std::unique_ptr<Lease> lease(
      new Lease(bucket, std::move(record), std::move(etag), std::move(fence)));
  {
    const absl::MutexLock lock(&lease->write_mutex_);
    RETURN_IF_ERROR(lease->TryWrite());
  }
  lease->task_.Start(RenewalInterval(lease->duration_),
                     [self = lease.get()] { return self->Renew(); });
  return lease;
}

Lease::Lease(const s3::Settings& bucket, LeaseRecord record, std::string etag,
             std::unique_ptr<Fence> fence)
    : bucket_(bucket),
      duration_(record.duration),
      fence_(std::move(fence)),
      etag_(std::move(etag)),
      record_(std::move(record)) {}

LeaseRecord Lease::record() const {
  const absl::MutexLock lock(&mutex_);
  return record_;
}

void Lease::Change(absl::FunctionRef<void(LeaseRecord&)> change) {
  const absl::MutexLock lock(&mutex_);
  change(record_);
}

absl::Status Lease::TryWrite() {
  Change([](LeaseRecord& next) { ++next.renewal; });
  // The time counts from before the request, since a standby's counts from some moment after it.
  const absl::Time deadline = BootNow() + FenceDelay(duration_);
  ASSIGN_OR_RETURN(
      etag_, bucket_.PutIf(kOwnerKey, FormatLease(record()), etag_, LeaseCallTimeout(duration_)));
  fence_->Set(deadline);
  const absl::MutexLock lock(&mutex_);
  deadline_ = deadline;
  return absl::OkStatus();
}

absl::Status Lease::Write() {
  const absl::MutexLock lock(&write_mutex_);
  absl::Status status = TryWrite();
  if (!absl::IsAborted(status) && !absl::IsNotFound(status)) return status;
  // The object may be an earlier write of this process's whose answer was lost. If it has been
  // deleted it is made again, since no server takes a lease that is missing from a used bucket.
  const absl::StatusOr<s3::Version> found =
      bucket_.GetVersion(kOwnerKey, LeaseCallTimeout(duration_));
  if (!absl::IsNotFound(found.status())) RETURN_IF_ERROR(found.status());
  if (found.ok() && ParseLease(found->bytes).value_or(LeaseRecord()).process != record().process) {
    if (record().is_released) return absl::OkStatus();
    LogError("another server has taken over ", bucket_.name(), "; this one ends at once");
    Fence::EndProcessNow();
  }
  etag_ = found.ok() ? found->etag : "";
  status = TryWrite();
  return status.ok() ? status : absl::UnavailableError(status.message());
}

absl::Duration Lease::Renew() {
  const absl::Status status = Write();
  if (status.ok()) {
    if (std::exchange(is_failing_, false)) LogInfo("can renew the lease again");
    return RenewalInterval(duration_);
  }
  if (!std::exchange(is_failing_, true)) {
    absl::ReleasableMutexLock lock(&mutex_);
    const absl::Duration left = deadline_ - BootNow();
    lock.Release();
    LogWarning("cannot renew the lease: ", status.message(), "; unless that passes within ",
               HumanDuration(left), ", this server is killed so that a standby can take over");
  }
  return RenewalInterval(duration_) / 4;
}

absl::Status Lease::Release() {
  task_.Stop();
  Change([](LeaseRecord& next) { next.is_released = true; });
  return Write();
}

}  // namespace buildml::server::failover
