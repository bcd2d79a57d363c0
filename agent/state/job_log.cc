#include "agent/state/job_log.h"

#include <fcntl.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "agent/state/job.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// Bytes kept free for the two lines that mark the cut, and one that says how the job ended.
constexpr int64_t kRoomForNotes = 256;
// Limits on the values that a job may ask to mask. Each costs memory, and time for every later byte
// of output.
constexpr size_t kMostMasks = 1000;
constexpr Bytes kMostMaskBytes = MiB(1);

}  // namespace

JobLog::JobLog(Path path, Bytes limit, std::function<void()> grew)
    : path_(std::move(path)),
      limit_(limit > Bytes(0) ? limit.count() : std::numeric_limits<int64_t>::max()),
      tail_limit_(std::min(limit_ / 4, MiB(4).count())),
      grew_(std::move(grew)) {}

JobLog::JobLog(const AttemptFolder& folder, const v1::Assignment& assignment,
               std::function<void()> grew)
    : JobLog(folder.log(), Bytes(assignment.max_log_bytes()), std::move(grew)) {
  masks_path_ = folder.masks();
  masker_ = MaskerFor(assignment);
}

void JobLog::Write(absl::string_view bytes) {
  const absl::MutexLock lock(&mutex_);
  if (!too_many_masks_) WriteMasked(masker_.Write(bytes));
}

void JobLog::EndOutput() {
  const absl::MutexLock lock(&mutex_);
  WriteMasked(masker_.Finish());
}

void JobLog::WriteMasked(absl::string_view bytes) {
  SaveMasks();
  if (!file_.valid()) Open();
  const int64_t room =
      std::clamp<int64_t>(limit_ - tail_limit_ - kRoomForNotes - size_, 0, std::ssize(bytes));
  Append(bytes.substr(0, room));
  HoldBack(bytes.substr(room));
}

void JobLog::WriteNote(absl::string_view text) {
  const absl::MutexLock lock(&mutex_);
  // Reopens the file, because the agent and the supervisor both write to it and its size may have
  // changed.
  Open();
  LoadMasks();
  const std::string line = NoteLine(masker_.Mask(text));
  if (!tail_.empty()) {
    HoldBack(line);
  } else if (size_ + std::ssize(line) <= limit_) {
    Append(line);
  }
}

absl::Status JobLog::Finish() {
  const absl::MutexLock lock(&mutex_);
  Open();
  WriteMasked(masker_.Finish());
  TrimTail();
  const std::string tail = std::exchange(tail_, {});
  if (dropped_ > 0) Append(NoteLine(absl::StrCat(FormatBytes(Bytes(dropped_)), " left out here")));
  Append(tail);
  return Annotate(status_, "the job's log");
}

std::string JobLog::Abuse() {
  const absl::MutexLock lock(&mutex_);
  if (!too_many_masks_) return "";
  return absl::StrCat("the job asked to mask more than ", kMostMasks, " values or ",
                      FormatBytes(kMostMaskBytes));
}

std::string JobLog::Mask(absl::string_view text) {
  const absl::MutexLock lock(&mutex_);
  LoadMasks();
  // A secret may end inside a UTF-8 character, so masking can leave invalid text that must be
  // repaired.
  const std::string masked = masker_.Mask(text);
  return IsUtf8(masked) ? masked : PrintableLines(masked);
}

void JobLog::SaveMasks() {
  std::string lines;
  for (const std::string& value : masker_.TakeAnnounced()) {
    if (!saved_masks_.insert(value).second) continue;
    absl::StrAppend(&lines, value, "\n");
    saved_mask_bytes_ += Bytes(std::ssize(value));
  }
  too_many_masks_ = saved_masks_.size() > kMostMasks || saved_mask_bytes_ > kMostMaskBytes;
  if (lines.empty() || masks_path_.empty()) return;
  const absl::StatusOr<Fd> file = OpenFile(masks_path_, O_WRONLY | O_CREAT | O_APPEND, 0600);
  status_.Update(file.ok() ? WriteAll(file->get(), lines) : file.status());
}

void JobLog::LoadMasks() {
  const std::vector<std::string> masks = ReadMasks(masks_path_);
  for (; known_masks_ < masks.size(); ++known_masks_) masker_.Add(masks[known_masks_]);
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
  // Trimming moves the whole tail, so after the first time it waits until the tail is twice its
  // limit.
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

Masker MaskerFor(const v1::Assignment& assignment) {
  Masker masker;
  for (const auto& [name, value] : SecretsOf(assignment)) masker.Add(value);
  for (const v1::RegistryLogin& login : assignment.logins()) {
    if (login.password().empty()) continue;
    masker.Add(login.password());
    masker.Add(absl::StrCat(login.username(), ":", login.password()));
  }
  return masker;
}

std::vector<std::string> ReadMasks(const Path& path) {
  return absl::StrSplit(ReadFile(path).value_or(""), '\n', absl::SkipEmpty());
}

}  // namespace buildml::agent
