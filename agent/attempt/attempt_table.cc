#include "agent/attempt/attempt_table.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "agent/os/files.h"
#include "common/base/digest.h"
#include "common/base/log.h"

namespace buildml::agent {
namespace {

bool IsAttemptId(const std::string& text) { return IsHex(text, 32); }

}  // namespace

AttemptTable::~AttemptTable() {
  // Every attempt is detached before any is awaited, so that they wind down side by side.
  for (const auto& [id, attempt] : attempt_set_.attempts()) attempt->Detach();
}

void AttemptTable::AdoptAll() {
  const absl::MutexLock lock(&mutex_);
  std::vector<std::pair<std::string, records::Order>> found;
  for (const std::string& id : ListFolder(root_).value_or(std::vector<std::string>())) {
    if (!IsAttemptId(id)) continue;
    const AttemptFolder folder(root_ / id);
    absl::StatusOr<records::Order> order = folder.ReadOrder();
    if (order.ok()) {
      found.emplace_back(id, *std::move(order));
      continue;
    }
    LogWarning("cannot adopt attempt ", id, ": ", order.status().message());
    if (Runners::MayBeUsing(folder) || folder.Remove().ok()) continue;
    deps_.stores.trash.Discard(folder.root());
  }
  // Started attempts go first, to take back their caches before any other can ask for one.
  std::partition(found.begin(), found.end(), [this](const auto& entry) {
    const Runner& runner = runners_.For(entry.second.assignment().spec());
    return runner.Recover(AttemptFolder(root_ / entry.first)).started;
  });
  for (auto& [id, order] : found) {
    LogInfo("adopting attempt ", id);
    const Runner& runner = runners_.For(order.assignment().spec());
    attempt_set_.Add(
        id, std::make_unique<Attempt>(AttemptFolder(root_ / id), std::move(order), deps_, runner));
  }
}

void AttemptTable::HandleOrders(const v1::AttachResponse& orders,
                                absl::FunctionRef<void(const std::string&)> drop_report) {
  const absl::MutexLock lock(&mutex_);
  const auto& reasons = orders.stop_reasons();
  for (const auto& [id, reason] : reasons) {
    if (Attempt* const attempt = attempt_set_.Find(id)) attempt->ExplainNextStop(reason);
  }
  attempt_set_.HandleOrders(
      orders,
      [&](const v1::Assignment& assignment) {
        mutex_.AssertHeld();
        std::unique_ptr<Attempt> attempt = Start(assignment);
        const auto reason = reasons.find(assignment.attempt_id());
        if (attempt != nullptr && reason != reasons.end()) attempt->ExplainNextStop(reason->second);
        return attempt;
      },
      drop_report);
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
  return std::make_unique<Attempt>(AttemptFolder(root_ / id), std::move(order), deps_,
                                   runners_.For(assignment.spec()));
}

void AttemptTable::Configure(AttemptSettings settings) {
  const absl::MutexLock lock(&mutex_);
  deps_.settings = std::move(settings);
}

absl::StatusOr<Terminal> AttemptTable::OpenTerminal(const std::string& id,
                                                    const ShellOptions& options) {
  const absl::MutexLock lock(&mutex_);
  Attempt* const attempt = attempt_set_.Find(id);
  if (attempt == nullptr) return absl::NotFoundError("the agent does not hold the job");
  return attempt->OpenTerminal(options);
}

bool AttemptTable::IsActive(const std::string& id) {
  const absl::MutexLock lock(&mutex_);
  const Attempt* const attempt = attempt_set_.Find(id);
  return attempt != nullptr && attempt->active();
}

bool AttemptTable::IsIdle() {
  const absl::MutexLock lock(&mutex_);
  attempt_set_.DropFinished();
  return std::ranges::none_of(attempt_set_.attempts(),
                              [](const auto& entry) { return entry.second->active(); });
}

bool AttemptTable::IsEmpty() {
  const absl::MutexLock lock(&mutex_);
  attempt_set_.DropFinished();
  return attempt_set_.attempts().empty();
}

std::set<std::string> AttemptTable::ImagesInUse() {
  const absl::MutexLock lock(&mutex_);
  std::set<std::string> images;
  for (const auto& [id, attempt] : attempt_set_.attempts()) {
    const v1::Image& image = attempt->spec().image();
    if (attempt->active()) images.insert({image.pinned_reference(), image.local_id()});
  }
  return images;
}

int64_t AttemptTable::CountTaken() {
  const absl::MutexLock lock(&mutex_);
  return attempt_set_.taken();
}

}  // namespace buildml::agent
