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
    const absl::StatusOr<v1::Assignment> assignment = folder.ReadAssignment();
    if (assignment.ok()) {
      LogInfo("adopting attempt ", id);
      attempts_[id] = std::make_unique<Attempt>(folder, *assignment, services_);
      continue;
    }
    LogWarning("cannot adopt attempt ", id, ": ", assignment.status().message());
    if (!HasSupervisor(folder)) folder.Remove().IgnoreError();
  }
}

void AttemptTable::Start(const v1::Assignment& assignment) {
  const std::string& id = assignment.attempt_id();
  if (!IsAttemptId(id)) return LogWarning("ignoring an attempt with the malformed id \"", id, "\"");
  const std::lock_guard lock(mutex_);
  DropFinished();
  if (attempts_.contains(id)) return;
  LogInfo("starting attempt ", id);
  attempts_[id] = std::make_unique<Attempt>(AttemptFolder(root_ / id), assignment, services_);
}

void AttemptTable::Stop(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (const auto found = attempts_.find(id); found != attempts_.end()) found->second->Stop();
}

void AttemptTable::Forget(const std::string& id) {
  const std::lock_guard lock(mutex_);
  DropFinished();
  if (const auto found = attempts_.find(id); found != attempts_.end()) found->second->Forget();
}

bool AttemptTable::IsActive(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = attempts_.find(id);
  return found != attempts_.end() && found->second->active();
}

void AttemptTable::DropFinished() {
  std::erase_if(attempts_, [](const auto& entry) { return entry.second->finished(); });
}

}  // namespace buildml::agent
