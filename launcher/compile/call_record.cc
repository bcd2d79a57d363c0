#include "launcher/compile/call_record.h"

#include <fcntl.h>

#include "common/api/compile_folder.h"
#include "common/base/text.h"
#include "launcher/system/shared_file.h"

namespace buildml::launcher {
namespace {

// Shorter spans would only crowd the trace.
constexpr absl::Duration kShortestSpan = absl::Milliseconds(2);

// Fills in a Duration, or a Timestamp from the time since the epoch.
template <typename Message>
void SetTime(absl::Duration time, Message& message) {
  const timespec parts = absl::ToTimespec(std::max(time, absl::ZeroDuration()));
  message.set_seconds(parts.tv_sec);
  message.set_nanos(static_cast<int32_t>(parts.tv_nsec));
}

}  // namespace

void CallRecord::Change(absl::FunctionRef<void(CompileCall&)> change) {
  const absl::MutexLock lock(&mutex_);
  change(call_);
}

void CallRecord::AddSpan(const std::string& name, absl::Time start) {
  const absl::Duration time = absl::Now() - start;
  if (time < kShortestSpan) return;
  const absl::MutexLock lock(&mutex_);
  buildml::v1::CompileSpan& span = *call_.add_spans();
  span.set_name(Shorten(name));
  SetTime(start - absl::UnixEpoch(), *span.mutable_start_time());
  SetTime(time, *span.mutable_time());
}

void CallRecord::AddCompileTime(absl::Duration time) {
  const absl::MutexLock lock(&mutex_);
  compile_time_ += time;
}

void CallRecord::AddSavedTime(absl::Duration time) {
  const absl::MutexLock lock(&mutex_);
  saved_time_ += time;
}

void CallRecord::Conclude(buildml::v1::CompileVerdict verdict, const Reason& reason) {
  const absl::MutexLock lock(&mutex_);
  call_.set_verdict(verdict);
  call_.set_reason(reason.phrase);
  call_.set_detail(Printable(reason.detail));
}

void CallRecord::Write(const Path& shared) {
  const absl::MutexLock lock(&mutex_);
  SetTime(start_ - absl::UnixEpoch(), *call_.mutable_start_time());
  SetTime(absl::Now() - start_, *call_.mutable_time());
  SetTime(compile_time_, *call_.mutable_compile_time());
  SetTime(saved_time_, *call_.mutable_saved_time());
  buildml::v1::CompileProfile profile;
  *profile.add_calls() = call_;
  // A build does not fail for want of its profile.
  const absl::StatusOr<Fd> file = OpenSharedFile(shared / compile_folder::kCalls, O_APPEND);
  if (file.ok()) WriteAll(file->get(), profile.SerializeAsString()).IgnoreError();
}

}  // namespace buildml::launcher
