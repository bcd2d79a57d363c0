#include "agent/attempt/attempt_table.h"

#include <algorithm>

#include "agent/runners/supervisor.h"
#include "agent/state/files.h"
#include "common/base/digest.h"
#include "common/base/log.h"

namespace buildml::agent {
namespace {

bool IsAttemptId(const std::string& text) { return IsHex(text, 32); }

}  // namespace

AttemptTable::~AttemptTable() {
  // All at once, so that they wind down side by side.
  for (const auto& [id, attempt] : attempts_) attempt->Leave();
}

void AttemptTable::AdoptAll() {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> ids = ListFolder(root_).value_or(std::vector<std::string>());
  // Those that were launched take back their caches before any other can ask for one.
  std::partition(ids.begin(), ids.end(), [this](const std::string& id) {
    return Exists(AttemptFolder(root_ / id).lock());
  });
  for (const std::string& id : ids) {
    if (!IsAttemptId(id)) continue;
    const AttemptFolder folder(root_ / id);
    absl::StatusOr<records::Order> order = folder.ReadOrder();
    if (order.ok()) {
      has_had_work_ = true;
      LogInfo("adopting attempt ", id);
      attempts_[id] = std::make_unique<Attempt>(folder, *std::move(order), services_, launcher_);
      continue;
    }
    LogWarning("cannot adopt attempt ", id, ": ", order.status().message());
    if (HasSupervisor(folder) || folder.Remove().ok()) continue;
    services_.stores.trash.Discard(folder.root());
  }
}

void AttemptTable::Start(const v1::Assignment& assignment) {
  const std::string& id = assignment.attempt_id();
  if (!IsAttemptId(id)) return LogWarning("ignoring an attempt with the malformed id \"", id, "\"");
  const std::lock_guard lock(mutex_);
  DropFinished();
  if (attempts_.contains(id)) return;
  has_had_work_ = true;
  records::Order order;
  *order.mutable_assignment() = assignment;
  attempts_[id] =
      std::make_unique<Attempt>(AttemptFolder(root_ / id), std::move(order), services_, launcher_);
  LogInfo("starting attempt ", id);
}

void AttemptTable::Stop(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (const auto found = attempts_.find(id); found != attempts_.end()) found->second->Stop();
}

void AttemptTable::EndHold(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (const auto found = attempts_.find(id); found != attempts_.end()) found->second->GoOn();
}

void AttemptTable::Forget(const std::string& id) {
  const std::lock_guard lock(mutex_);
  DropFinished();
  if (const auto found = attempts_.find(id); found != attempts_.end()) found->second->Forget();
}

void AttemptTable::Reconnected() {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, attempt] : attempts_) attempt->Reconnected();
}

void AttemptTable::Configure(AttemptSettings settings) {
  const std::lock_guard lock(mutex_);
  services_.settings = std::move(settings);
}

absl::StatusOr<Terminal> AttemptTable::OpenTerminal(const std::string& id, const Visit& visit) {
  const std::lock_guard lock(mutex_);
  const auto found = attempts_.find(id);
  if (found == attempts_.end()) return absl::NotFoundError("the agent does not hold the job");
  return found->second->OpenTerminal(visit);
}

bool AttemptTable::IsActive(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = attempts_.find(id);
  return found != attempts_.end() && found->second->active();
}

bool AttemptTable::IsIdle() {
  const std::lock_guard lock(mutex_);
  DropFinished();
  return std::ranges::none_of(attempts_, [](const auto& entry) { return entry.second->active(); });
}

std::set<std::string> AttemptTable::ImagesInUse() {
  const std::lock_guard lock(mutex_);
  std::set<std::string> images;
  for (const auto& [id, attempt] : attempts_) {
    const v1::Image& image = attempt->spec().image();
    if (attempt->active()) images.insert({image.pinned_reference(), image.local_id()});
  }
  return images;
}

bool AttemptTable::HasHadWork() {
  const std::lock_guard lock(mutex_);
  return has_had_work_;
}

void AttemptTable::DropFinished() {
  std::erase_if(attempts_, [](const auto& entry) { return entry.second->finished(); });
}

}  // namespace buildml::agent
