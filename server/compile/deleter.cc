#include "server/compile/deleter.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/parallel.h"
#include "common/base/status.h"

namespace buildml::server::compile {
namespace {

constexpr size_t kRandomDigits = 16;
constexpr size_t kDeletionBatch = 64;
constexpr size_t kDeletionThreads = 8;

}  // namespace

void Deleter::Add(const Entry& entry) {
  const absl::MutexLock lock(&mutex_);
  paths_.push_back(entry.Path());
}

absl::Status Deleter::RecordEviction(const EntryFilter& filter) {
  const std::string name = RandomHex(kRandomDigits / 2) + filter.text();
  absl::Status status = MakeDirectories(folder_);
  if (status.ok()) status = WriteFile(folder_ / name, "");
  if (status.ok()) status = SyncDirectory(folder_);
  const absl::MutexLock lock(&mutex_);
  evictions_.insert(name);
  return status;
}

absl::StatusOr<std::vector<EntryFilter>> Deleter::UnfinishedEvictions() {
  const absl::MutexLock lock(&mutex_);
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder_, error), end; !error && file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    if (IsHex(name.substr(0, kRandomDigits), kRandomDigits)) evictions_.insert(name);
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    return absl::InternalError(
        absl::StrCat("cannot list ", folder_.string(), ": ", error.message()));
  }
  std::vector<EntryFilter> filters;
  filters.reserve(evictions_.size());
  for (const std::string& name : evictions_) {
    filters.push_back(EntryFilter::FromText(name.substr(kRandomDigits)));
  }
  return filters;
}

absl::Status Deleter::DeleteAll(const std::function<bool()>& stopping) {
  absl::ReleasableMutexLock first_lock(&mutex_);
  const std::set<std::string> evictions = evictions_;
  size_t left = paths_.size();
  first_lock.Release();
  while (left > 0) {
    if (stopping()) return absl::CancelledError("the server is stopping");
    const size_t count = std::min(left, kDeletionBatch);
    RETURN_IF_ERROR(DeleteSome(count));
    left -= count;
  }
  for (const std::string& name : evictions) {
    RETURN_IF_ERROR(RemoveTree(folder_ / name));
    const absl::MutexLock lock(&mutex_);
    evictions_.erase(name);
  }
  return absl::OkStatus();
}

absl::Status Deleter::DeleteSome(size_t most) {
  std::vector<std::string> batch;
  for (const absl::MutexLock lock(&mutex_); batch.size() < most && !paths_.empty();) {
    batch.push_back(std::move(paths_.front()));
    paths_.pop_front();
  }
  absl::Status status = InParallel(batch.size(), kDeletionThreads, [&](size_t i) -> absl::Status {
    RETURN_IF_ERROR(backend_.Delete(batch[i]));
    batch[i].clear();
    return absl::OkStatus();
  });
  std::erase(batch, "");
  const absl::MutexLock lock(&mutex_);
  paths_.insert(paths_.end(), batch.begin(), batch.end());
  return status;
}

}  // namespace buildml::server::compile
