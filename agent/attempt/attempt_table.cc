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
  for (const auto& [id, attempt] : roster_.attempts()) attempt->Leave();
}

void AttemptTable::AdoptAll() {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> ids = ListFolder(root_).value_or(std::vector<std::string>());
  // Those that were launched take back their caches before any other can ask for one.
  std::partition(ids.begin(), ids.end(),
                 [this](const std::string& id) { return WasLaunched(AttemptFolder(root_ / id)); });
  for (const std::string& id : ids) {
    if (!IsAttemptId(id)) continue;
    const AttemptFolder folder(root_ / id);
    absl::StatusOr<records::Order> order = folder.ReadOrder();
    if (order.ok()) {
      LogInfo("adopting attempt ", id);
      roster_.Add(id, std::make_unique<Attempt>(folder, *std::move(order), services_, launcher_));
      continue;
    }
    LogWarning("cannot adopt attempt ", id, ": ", order.status().message());
    if (HasSupervisor(folder) || folder.Remove().ok()) continue;
    services_.stores.trash.Discard(folder.root());
  }
}

void AttemptTable::Obey(const v1::AttachResponse& orders,
                        absl::FunctionRef<void(const std::string&)> drop_report) {
  const std::lock_guard lock(mutex_);
  roster_.Obey(
      orders, [this](const v1::Assignment& assignment) { return Start(assignment); }, drop_report);
}

std::unique_ptr<Attempt> AttemptTable::Start(const v1::Assignment& assignment) {
  const std::string& id = assignment.attempt_id();
  if (!IsAttemptId(id)) {
    LogWarning("ignoring an attempt with the malformed id \"", id, "\"");
    return nullptr;
  }
  LogInfo("starting attempt ", id);
  records::Order order;
  *order.mutable_assignment() = assignment;
  return std::make_unique<Attempt>(AttemptFolder(root_ / id), std::move(order), services_,
                                   launcher_);
}

void AttemptTable::Configure(AttemptSettings settings) {
  const std::lock_guard lock(mutex_);
  services_.settings = std::move(settings);
}

absl::StatusOr<Terminal> AttemptTable::OpenTerminal(const std::string& id, const Visit& visit) {
  const std::lock_guard lock(mutex_);
  Attempt* const attempt = roster_.Find(id);
  if (attempt == nullptr) return absl::NotFoundError("the agent does not hold the job");
  return attempt->OpenTerminal(visit);
}

bool AttemptTable::IsActive(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const Attempt* const attempt = roster_.Find(id);
  return attempt != nullptr && attempt->active();
}

bool AttemptTable::IsIdle() {
  const std::lock_guard lock(mutex_);
  roster_.DropFinished();
  return std::ranges::none_of(roster_.attempts(),
                              [](const auto& entry) { return entry.second->active(); });
}

std::set<std::string> AttemptTable::ImagesInUse() {
  const std::lock_guard lock(mutex_);
  std::set<std::string> images;
  for (const auto& [id, attempt] : roster_.attempts()) {
    const v1::Image& image = attempt->spec().image();
    if (attempt->active()) images.insert({image.pinned_reference(), image.local_id()});
  }
  return images;
}

int64_t AttemptTable::CountTaken() {
  const std::lock_guard lock(mutex_);
  return roster_.taken();
}

}  // namespace buildml::agent
