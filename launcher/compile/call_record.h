// The record of one call, for its job's profile.

#ifndef LAUNCHER_COMPILE_CALL_RECORD_H_
#define LAUNCHER_COMPILE_CALL_RECORD_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "buildml/v1/compile.pb.h"
#include "common/base/file.h"
#include "launcher/parse/call.h"

namespace buildml::launcher {

using buildml::v1::CompileCall;

// Thread-safe.
class CallRecord {
 public:
  void Change(absl::FunctionRef<void(CompileCall&)> change);
  // Adds a span that began at `start` and ends now.
  void AddSpan(const std::string& name, absl::Time start);
  void AddCompileTime(absl::Duration time);
  void AddSavedTime(absl::Duration time);
  void Conclude(buildml::v1::CompileVerdict verdict, const Reason& reason = {});

  // Appends the record to the file of calls in `shared`.
  void Write(const Path& shared);

 private:
  const absl::Time start_ = absl::Now();
  absl::Mutex mutex_;
  CompileCall call_ ABSL_GUARDED_BY(mutex_);
  absl::Duration compile_time_ ABSL_GUARDED_BY(mutex_);
  absl::Duration saved_time_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::launcher

#endif  // LAUNCHER_COMPILE_CALL_RECORD_H_
