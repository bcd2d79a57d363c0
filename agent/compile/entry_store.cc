#include "agent/compile/entry_store.h"

#include <fcntl.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "agent/os/files.h"
#include "common/base/digest.h"

namespace buildml::agent {
namespace {

constexpr Bytes kBatchSize = MiB(64);

// The room that a file takes, which for most small entries is well over their size.
Bytes InBlocks(Bytes size) {
  constexpr int64_t kBlock = 4096;
  return Bytes((size.count() / kBlock + 1) * kBlock);
}

}  // namespace

EntryStore::Draft::Draft(EntryStore& store, const std::string& key, Bytes size, Bytes spare_room)
    : store_(store), destination_(store.root_ / Sha256Hex(key)), size_(InBlocks(size)) {
  if (!store.Reserve(size_, spare_room)) return;
  path_ = store.scratch_ / RandomHex(16);
  file_ = OpenFile(path_, O_WRONLY | O_CREAT | O_EXCL, 0600).value_or(Fd());
}

EntryStore::Draft::~Draft() {
  if (path_.empty()) return;
  file_.Close();
  RemoveFile(path_);
  store_.Release(size_);
}

void EntryStore::Draft::Append(absl::string_view bytes) {
  if (file_.valid() && !WriteAll(file_.get(), bytes).ok()) file_.Close();
}

void EntryStore::Draft::Keep() {
  if (!file_.valid() || !Rename(path_, destination_).ok()) return;
  file_.Close();
  path_.clear();
  store_.Added(size_);
  store_.Release(size_);
}

std::optional<EntryStore::Copy> EntryStore::Find(const std::string& key,
                                                 const std::stop_token& stop) const {
  const Path path = root_ / Sha256Hex(key);
  absl::StatusOr<Fd> file = OpenRegularFile(path);
  if (!file.ok()) return std::nullopt;
  Sha256 hash;
  const absl::Status hashed = StreamFile(file->get(), 0, [&](absl::string_view piece) {
    hash.Update(piece);
    return stop.stop_requested() ? absl::CancelledError("cancelled") : absl::OkStatus();
  });
  if (!hashed.ok()) return std::nullopt;
  MarkUsed(path);
  return Copy{*std::move(file), hash.Finish()};
}

std::vector<EntryStore::Listed> EntryStore::List() const {
  std::vector<Listed> entries;
  for (std::string& name : ListFolder(root_).value_or(std::vector<std::string>())) {
    const std::optional<FileInfo> info = InspectFile(root_ / name);
    if (info) entries.push_back({info->modified, std::move(name), InBlocks(info->size)});
  }
  std::ranges::sort(entries, {}, &Listed::last_use);
  return entries;
}

bool EntryStore::Reserve(Bytes size, Bytes spare_room) {
  const absl::MutexLock lock(&mutex_);
  const Bytes drafted = drafted_ + size;
  // The drafts may not push out most of the entries.
  if (drafted.count() > capacity_.count() / 4) return false;
  if (RoomBeside(scratch_).value_or(Bytes(0)) - drafted < spare_room) return false;
  drafted_ = drafted;
  return true;
}

void EntryStore::Release(Bytes size) {
  const absl::MutexLock lock(&mutex_);
  drafted_ -= size;
}

void EntryStore::Added(Bytes size) {
  const absl::MutexLock lock(&mutex_);
  if (size_) *size_ += size;
  if (size_ && *size_ <= capacity_) return;
  const std::vector<Listed> entries = List();
  Bytes total;
  for (const Listed& entry : entries) total += entry.size;
  // Leaves a tenth free, so that the folder is not listed again for the next entry.
  const Bytes goal(capacity_.count() - capacity_.count() / 10);
  for (const Listed& entry : entries) {
    if (total <= goal) break;
    if (RemoveFile(root_ / entry.name)) total -= entry.size;
  }
  size_ = total;
}

std::vector<Evictable> EntryStore::ListEvictable() {
  std::vector<Evictable> batches;
  const std::vector<Listed> entries = List();
  for (auto entry = entries.begin(); entry != entries.end();) {
    std::vector<std::string> names;
    Bytes size;
    for (; entry != entries.end() && size < kBatchSize; ++entry) {
      names.push_back(entry->name);
      size += entry->size;
    }
    // The size is part of the name, since a Budget measures a name only once.
    batches.push_back({.name = absl::StrCat("compiles/", names.back(), "/", size.count()),
                       .last_use = std::prev(entry)->last_use,
                       .measure = [size] { return size; },
                       .drop =
                           [this, names] {
                             for (const std::string& name : names) RemoveFile(root_ / name);
                             return true;
                           }});
  }
  return batches;
}

}  // namespace buildml::agent
