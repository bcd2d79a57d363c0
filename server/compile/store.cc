#include "server/compile/store.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/status.h"
#include "server/storage/blobs/disk_space.h"

namespace buildml::server::compile {
namespace {

constexpr char kEntriesFolder[] = "entries";
constexpr char kUploadsFolder[] = "uploads";
// An entry up to this size is checked whole before any of it is served.
constexpr Bytes kFirstPiece = KiB(256);
// How stale the backend's record of an entry's last use may be. It orders evictions after a
// restart.
constexpr absl::Duration kUseRecordInterval = absl::Minutes(10);
constexpr absl::Duration kListingPatience = absl::Seconds(10);
constexpr absl::Duration kMaintenanceInterval = absl::Seconds(5);

bool IsLost(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsDataLoss(status);
}

}  // namespace

absl::StatusOr<std::string> Hit::ReadAt(int64_t offset, size_t most) const {
  if (offset < std::ssize(start)) return start.substr(offset, most);
  return reader->ReadAt(offset, most);
}

Store::Writer::Writer(Store& store, const View& view, const std::string& name, Upload::Rules rules)
    : store_(store),
      name_(name),
      id_(EntryId(view.repository, view.scope, name)),
      upload_(store.options_.folder / kUploadsFolder, std::move(rules)) {
  const absl::MutexLock lock(&store_.mutex_);
  store_.writers_.insert(this);
}

Store::Writer::~Writer() {
  const absl::MutexLock lock(&store_.mutex_);
  store_.writers_.erase(this);
}

absl::Status Store::Writer::Append(absl::string_view bytes) {
  received_ += std::ssize(bytes);
  return Counted(upload_.Append(bytes));
}

absl::Status Store::Writer::Commit() {
  RETURN_IF_ERROR(Counted(store_.Commit(*this)));
  store_.CountRequest(name_, "stored");
  return absl::OkStatus();
}

absl::Status Store::Writer::Counted(absl::Status status) {
  if (status.ok()) return status;
  const bool refused = absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status);
  store_.CountRequest(name_, refused ? "refused" : "error");
  return status;
}

Store::Store(Options options)
    : options_(std::move(options)),
      backend_(options_.bucket ? MakeBucketBackend(*options_.bucket)
                               : MakeFolderBackend(options_.folder / kEntriesFolder)),
      start_time_(absl::Now()),
      deleter_(*backend_, options_.folder / "evictions") {}

void Store::Start() {
  // What cannot be removed only takes space, which is no reason to keep the server down.
  RemoveTree(options_.folder / kUploadsFolder).IgnoreError();
  const absl::MutexLock lock(&mutex_);
  listing_deadline_ = SteadyNow() + kListingPatience;
  task_.Start(absl::ZeroDuration(), [this] { return Maintain(); });
}

absl::StatusOr<Hit> Store::Read(const View& view, const std::string& name,
                                absl::FunctionRef<bool(const std::string&)> wants_bytes) {
  for (const std::string& scope : {view.scope, std::string(kProtectedScope)}) {
    const std::string id = EntryId(view.repository, scope, name);
    // Looks again after a failure, since a write may have replaced the entry meanwhile.
    while (const std::optional<Entry> entry = Use(id, view.since)) {
      absl::StatusOr<Hit> hit = Open(*entry, wants_bytes(entry->sha256));
      if (IsLost(hit.status())) continue;
      CountRequest(name, hit.ok() ? "hit" : "error");
      return hit;
    }
  }
  CountRequest(name, "miss");
  return absl::NotFoundError("the compiler cache has no such entry");
}

absl::StatusOr<std::unique_ptr<Store::Writer>> Store::Write(const View& view,
                                                            const std::string& name,
                                                            std::optional<int64_t> size) {
  Upload::Rules rules = {.size = size,
                         .max_size = Bytes(options_.budget.count() / 10),
                         .disk_floor = DiskFloor(view.scope == kProtectedScope)};
  if (absl::string_view key = name; absl::ConsumePrefix(&key, "bazel/cas/")) {
    rules.sha256 = std::string(key);
  }
  auto writer = std::make_unique<Writer>(*this, view, name, std::move(rules));
  RETURN_IF_ERROR(writer->Counted(writer->upload_.Begin()));
  return writer;
}

absl::StatusOr<Evicted> Store::Evict(const EntryFilter& filter) {
  {
    const absl::MutexLock lock(&mutex_);
    AwaitListing();
  }
  const absl::MutexLock eviction_lock(&eviction_mutex_);
  Evicted evicted;
  {
    const absl::MutexLock lock(&mutex_);
    for (Writer* const writer : writers_) {
      if (filter.Selects(writer->id_)) writer->evicted_ = true;
    }
    const std::vector<Entry> entries = index_.RemoveAll(filter);
    evicted.entries = std::ssize(entries);
    for (const Entry& entry : entries) evicted.size += Bytes(entry.size);
    Discard(entries, "request");
  }
  const absl::Status recorded = deleter_.RecordEviction(filter);
  task_.Request();
  RETURN_IF_ERROR(Annotate(recorded, "cannot record the eviction from the compiler cache"));
  return evicted;
}

StoreStats Store::Stats() const {
  const absl::MutexLock lock(&mutex_);
  StoreStats stats = stats_;
  stats.budget = options_.budget;
  for (size_t i = 0; i < kScopeGroups; ++i) {
    stats.usage.at(i) = index_.usage(static_cast<ScopeGroup>(i));
  }
  return stats;
}

void Store::AwaitListing() {
  while (SteadyNow() < listing_deadline_) {
    listing_ended_.WaitWithTimeout(&mutex_, listing_deadline_ - SteadyNow());
  }
}

std::optional<Entry> Store::Use(const std::string& id, absl::Time since) {
  absl::ReleasableMutexLock lock(&mutex_);
  AwaitListing();
  EntryIndex::Item* const item = index_.Find(id);
  if (item == nullptr || item->entry.written < since) return std::nullopt;
  index_.Use(id);
  Entry entry = item->entry;
  if (const absl::Time now = absl::Now(); now - item->recorded_use > kUseRecordInterval) {
    item->recorded_use = now;
    lock.Release();
    backend_->RecordUse(entry.Path());
  }
  return entry;
}

absl::StatusOr<Hit> Store::Open(const Entry& entry, bool with_bytes) {
  const auto open = [&]() -> absl::StatusOr<Hit> {
    ASSIGN_OR_RETURN(BlobReader::Fetch fetch, FetchFrom(entry));
    Hit hit = {.sha256 = entry.sha256, .size = entry.size};
    hit.reader =
        std::make_shared<BlobReader>(entry.sha256, entry.size, std::move(fetch), [this, entry] {
          DropDamaged(entry);
          return absl::DataLossError("the entry of the compiler cache was damaged");
        });
    if (!with_bytes) return hit;
    ASSIGN_OR_RETURN(hit.start, hit.reader->ReadAt(0, kFirstPiece.count()));
    return hit;
  };
  absl::StatusOr<Hit> hit = open();
  if (IsLost(hit.status())) DropDamaged(entry);
  return hit;
}

absl::StatusOr<BlobReader::Fetch> Store::FetchFrom(const Entry& entry) {
  ASSIGN_OR_RETURN(BlobReader::Fetch first, backend_->Open(entry.Path(), entry.size));
  return [this, entry, fetch = std::move(first)](
             int64_t offset, size_t length) mutable -> absl::StatusOr<std::string> {
    absl::StatusOr<std::string> piece = fetch(offset, length);
    if (!absl::IsNotFound(piece.status())) return piece;
    const std::optional<Entry> later = Use(entry.id, entry.written + absl::Microseconds(1));
    if (!later || later->sha256 != entry.sha256) return piece;
    ASSIGN_OR_RETURN(fetch, backend_->Open(later->Path(), later->size));
    return fetch(offset, length);
  };
}

void Store::DropDamaged(const Entry& entry) {
  const absl::MutexLock lock(&mutex_);
  const EntryIndex::Item* const item = index_.Find(entry.id);
  if (item == nullptr || item->entry.written != entry.written) return;
  Discard({index_.Remove(entry.id)}, "damage");
}

absl::Status Store::Commit(Writer& writer) {
  Entry entry = {.id = writer.id_, .size = writer.upload_.size()};
  ASSIGN_OR_RETURN(entry.sha256, writer.upload_.Finish());
  if (writer.evicted_) return absl::OkStatus();
  {
    const absl::MutexLock lock(&mutex_);
    AwaitListing();
    // Each entry is later than the one that it replaces, even if the clock has been set back.
    const EntryIndex::Item* const old = index_.Find(entry.id);
    const absl::Time latest = std::max(last_written_, old ? old->entry.written : last_written_);
    entry.written = last_written_ = std::max(absl::FromUnixMicros(absl::ToUnixMicros(absl::Now())),
                                             latest + absl::Microseconds(1));
  }
  absl::Status status = backend_->Put(entry.Path(), writer.upload_.file());
  const absl::MutexLock lock(&mutex_);
  // A Put that failed may have stored the bytes all the same.
  const std::optional<Entry> unwanted =
      status.ok() && !writer.evicted_ ? index_.Add({entry, entry.written}, EntryIndex::Age::kNewest)
                                      : entry;
  if (unwanted) deleter_.Add(*unwanted);
  if (unwanted && status.ok()) task_.Request();
  Discard(index_.TrimTo(options_.budget), "budget");
  return status;
}

void Store::Discard(const std::vector<Entry>& entries, const char* reason) {
  if (entries.empty()) return;
  for (const Entry& entry : entries) deleter_.Add(entry);
  stats_.evictions[reason] += std::ssize(entries);
  task_.Request();
}

void Store::CountRequest(const std::string& name, const char* result) {
  const absl::MutexLock lock(&mutex_);
  ++stats_.requests[{name.substr(0, name.find('/')), result}];
}

Bytes Store::DiskFloor(bool is_protected) const {
  const std::optional<DiskSpace> space =
      SpaceAt(Exists(options_.folder) ? options_.folder : options_.folder.parent_path());
  const Bytes twentieth(space ? space->total.count() / 20 : 0);
  const Bytes margin = kLeftByArtifacts + std::min(twentieth, GiB(2));
  return options_.min_free + margin + (is_protected ? Bytes() : margin);
}

absl::Duration Store::Maintain() {
  absl::Status status;
  if (!listed_) {
    status = ListEntries();
    const absl::MutexLock lock(&mutex_);
    listing_deadline_ = absl::InfinitePast();
    listing_ended_.SignalAll();
  }
  const auto stopping = [this] { return task_.stopping(); };
  if (listed_) status.Update(deleter_.DeleteAll(stopping));
  // Space is measured only when nothing waits for deletion, or too much would be evicted.
  if (status.ok() && !options_.bucket) MakeRoomOnDisk();
  if (!status.ok() && !failing_ && !stopping()) LogWarning("compiler cache: ", status.message());
  failing_ = !status.ok();
  return kMaintenanceInterval;
}

absl::Status Store::ListEntries() {
  std::vector<EntryIndex::Item> items;
  std::vector<Entry> torn;
  RETURN_IF_ERROR(backend_->List([&](const std::string& path, int64_t size, absl::Time last_use) {
    if (std::optional<Entry> entry = Entry::FromPath(path); entry && entry->size == size) {
      items.push_back({*std::move(entry), last_use});
    } else if (entry) {
      torn.push_back(*std::move(entry));
    }
    return task_.stopping() ? absl::CancelledError("the server is stopping") : absl::OkStatus();
  }));
  std::ranges::sort(items, [](const EntryIndex::Item& a, const EntryIndex::Item& b) {
    return std::tie(a.recorded_use, a.entry.written) > std::tie(b.recorded_use, b.entry.written);
  });
  {
    const absl::MutexLock eviction_lock(&eviction_mutex_);
    ASSIGN_OR_RETURN(const std::vector<EntryFilter> evictions, deleter_.UnfinishedEvictions());
    const absl::MutexLock lock(&mutex_);
    for (EntryIndex::Item& item : items) {
      const EntryIndex::Item* const known = index_.Find(item.entry.id);
      if (known != nullptr && known->entry.written == item.entry.written) continue;
      const bool evicted = std::ranges::any_of(
          evictions, [&item](const EntryFilter& filter) { return filter.Selects(item.entry.id); });
      const std::optional<Entry> unwanted =
          evicted ? std::move(item.entry) : index_.Add(std::move(item), EntryIndex::Age::kOldest);
      if (unwanted) deleter_.Add(*unwanted);
    }
    Discard(torn, "damage");
    Discard(index_.TrimTo(options_.budget), "budget");
  }
  listed_ = true;
  // Entries from before the server had a bucket would never be read or evicted.
  if (options_.bucket) RETURN_IF_ERROR(RemoveTree(options_.folder / kEntriesFolder));
  return backend_->DropUnfinished(start_time_);
}

void Store::MakeRoomOnDisk() {
  const std::optional<DiskSpace> space = SpaceAt(options_.folder);
  if (!space) return;
  const Bytes floor = DiskFloor(/*is_protected=*/false);
  const Bytes step = floor - DiskFloor(/*is_protected=*/true);
  // Each trim aims half a step above its floor, so that new entries still fit.
  Bytes shortfall = floor + Bytes(step.count() / 2) - space->free;
  const absl::MutexLock lock(&mutex_);
  // An upload evicts nothing until it is an entry, which counts against its own group's share.
  for (const Writer* const writer : writers_) shortfall -= Bytes(writer->received_);
  const Bytes limit = index_.Cost() - shortfall;
  // Room for other scopes never comes out of protected's share. Room for protected writes may.
  Discard(index_.TrimTo(limit, ShareOf(ScopeGroup::kProtected, options_.budget)), "disk");
  Discard(index_.TrimTo(limit + step), "disk");
}

}  // namespace buildml::server::compile
