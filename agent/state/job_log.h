// Writing an attempt's log.

#ifndef AGENT_STATE_JOB_LOG_H_
#define AGENT_STATE_JOB_LOG_H_

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "agent/state/attempt_folder.h"
#include "agent/state/masker.h"
#include "common/base/file.h"

namespace buildml::agent {

// Puts one of buildml's own lines in an attempt's log.
using Note = std::function<void(const std::string&)>;

// Appends to a log file, which only ever grows, so that it can be shipped by offset. Output near
// the limit is held back, and only its end is written, by Finish. The agent and the supervisor each
// have a JobLog for the same file, and take turns. Thread-safe.
class JobLog {
 public:
  // A `limit` of zero is none. `grew` is called after each write.
  JobLog(Path path, Bytes limit, std::function<void()> grew);
  // An attempt's log, in which its secrets and registry passwords are masked.
  JobLog(const AttemptFolder& folder, const v1::Assignment& assignment, std::function<void()> grew);

  // Appends the job's own output, masked.
  void Write(absl::string_view bytes);
  // Says that the job will print no more, and logs the bytes that were held back as the possible
  // start of a secret.
  void EndOutput();
  // Appends "buildml: TEXT" on a line of its own, if the limit leaves room for it.
  void WriteNote(absl::string_view text);
  // Writes what was held back. Returns the first error of any write.
  absl::Status Finish();

  // Why the job's output is being discarded, which should end the job: it asked to mask too much.
  // Empty otherwise.
  std::string Abuse();

  // `text` as the log would show it.
  std::string Mask(absl::string_view text);

 private:
  void Open() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WriteMasked(absl::string_view bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SaveMasks() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void LoadMasks() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Append(absl::string_view bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string NoteLine(absl::string_view text) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void HoldBack(absl::string_view bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TrimTail() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Path path_;
  const int64_t limit_;
  const int64_t tail_limit_;
  const std::function<void()> grew_;

  absl::Mutex mutex_;
  Masker masker_ ABSL_GUARDED_BY(mutex_);
  // The file through which the agent and the supervisor share the values that the job asks to mask.
  // Empty if there is none.
  Path masks_path_;
  size_t known_masks_ ABSL_GUARDED_BY(mutex_) = 0;
  std::set<std::string> saved_masks_ ABSL_GUARDED_BY(mutex_);
  Bytes saved_mask_bytes_ ABSL_GUARDED_BY(mutex_);
  bool too_many_masks_ ABSL_GUARDED_BY(mutex_) = false;
  Fd file_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  int64_t size_ ABSL_GUARDED_BY(mutex_) = 0;
  std::string tail_ ABSL_GUARDED_BY(mutex_);
  int64_t dropped_ ABSL_GUARDED_BY(mutex_) = 0;
};

// A masker of the assignment's secrets and registry passwords.
Masker MaskerFor(const v1::Assignment& assignment);

// The values of the "::add-mask::" lines so far, from AttemptFolder::masks().
std::vector<std::string> ReadMasks(const Path& path);

}  // namespace buildml::agent

#endif  // AGENT_STATE_JOB_LOG_H_
