#include "agent/state/job_log.h"

#include <fcntl.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// For the two lines that mark the cut, and one that says how the job ended.
constexpr int64_t kRoomForNotes = 256;

}  // namespace

JobLog::JobLog(Path path, Bytes limit, std::function<void()> grew)
    : path_(std::move(path)),
      limit_(limit > Bytes(0) ? limit.count() : std::numeric_limits<int64_t>::max()),
      tail_limit_(std::min(limit_ / 4, MiB(4).count())),
      grew_(std::move(grew)) {}

void JobLog::Write(absl::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (!file_.valid()) Open();
  const int64_t room =
      std::clamp<int64_t>(limit_ - tail_limit_ - kRoomForNotes - size_, 0, std::ssize(bytes));
  Append(bytes.substr(0, room));
  HoldBack(bytes.substr(room));
}

void JobLog::WriteNote(absl::string_view text) {
  const std::lock_guard lock(mutex_);
  // Opened anew, because the other process may have written since.
  Open();
  const std::string line = NoteLine(text);
  if (!tail_.empty()) {
    HoldBack(line);
  } else if (size_ + std::ssize(line) <= limit_) {
    Append(line);
  }
}

absl::Status JobLog::Finish() {
  const std::lock_guard lock(mutex_);
  Open();
  TrimTail();
  const std::string tail = std::exchange(tail_, {});
  if (dropped_ > 0) Append(NoteLine(absl::StrCat(FormatBytes(Bytes(dropped_)), " left out here")));
  Append(tail);
  if (status_.ok()) status_ = SyncFile(file_.get());
  return Annotate(status_, "the job's log");
}

void JobLog::Open() {
  absl::StatusOr<Fd> file = OpenFile(path_, O_RDWR | O_CREAT | O_APPEND, 0600);
  status_.Update(file.status());
  if (!file.ok()) return;
  file_ = *std::move(file);
  size_ = FileSize(file_.get()).value_or(0);
}

void JobLog::Append(absl::string_view bytes) {
  if (bytes.empty() || !status_.ok()) return;
  status_ = WriteAll(file_.get(), bytes);
  size_ += std::ssize(bytes);
  grew_();
}

std::string JobLog::NoteLine(absl::string_view text) const {
  std::string last = "\n";
  if (!tail_.empty()) {
    last = tail_.back();
  } else if (size_ > 0) {
    last = ReadAt(file_.get(), size_ - 1, 1).value_or("");
  }
  return absl::StrCat(last == "\n" ? "" : "\n", "buildml: ",
                      absl::StrReplaceAll(PrintableLines(text), {{"\n", "\nbuildml: "}}), "\n");
}

void JobLog::HoldBack(absl::string_view bytes) {
  absl::StrAppend(&tail_, bytes);
  // Trimming moves the whole tail, so after the first time it waits until that is worth it.
  if (std::ssize(tail_) > (dropped_ == 0 ? 1 : 2) * tail_limit_) TrimTail();
}

void JobLog::TrimTail() {
  const int64_t excess = std::ssize(tail_) - tail_limit_;
  if (excess <= 0) return;
  if (dropped_ == 0) {
    Append(absl::StrCat("\nbuildml: the log is past its limit of ", FormatBytes(Bytes(limit_)),
                        "; only its start and its end are kept\n"));
  }
  tail_.erase(0, excess);
  dropped_ += excess;
}

}  // namespace buildml::agent
