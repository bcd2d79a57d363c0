#include "tests/faults/standby.h"

#include <algorithm>
#include <optional>

#include "server/storage/db/executions.h"
#include "server/storage/db/runs.h"

namespace buildml::faults {
namespace {

std::optional<v1::Attempt> FindStoredAttempt(server::Database& database, server::ExecutionId id,
                                             const std::string& attempt_id) {
  const absl::StatusOr<server::records::ExecutionRecord> record =
      server::ReadExecution(database, id);
  if (!record.ok()) return std::nullopt;
  for (const v1::Attempt& attempt : record->attempts()) {
    if (attempt.id() == attempt_id) return attempt;
  }
  return std::nullopt;
}

}  // namespace

void Standby::OnServerStarted() {
  barrier_ = std::make_shared<server::Barrier>();
  is_in_round_ = false;
  if (!enabled_) return;
  barrier_->Enable([this] {
    world_.After(absl::ZeroDuration(), [this, barrier = barrier_] { RunRound(barrier); });
  });
}

void Standby::RunRound(const std::shared_ptr<server::Barrier>& barrier) {
  if (barrier != barrier_ || is_in_round_) return;
  barrier->Pass();
  const std::optional<int64_t> mark = barrier->NextRound();
  if (!mark || is_cut_off_) return;
  is_in_round_ = true;
  const absl::Duration most = world_.OneIn(10) ? absl::Seconds(3) : absl::Milliseconds(100);
  world_.After(world_.UpTo(most), [this, barrier, mark = *mark] {
    if (barrier != barrier_) return;
    is_in_round_ = false;
    barrier->Pass(mark);
    RunRound(barrier);
  });
}

void Standby::OnOrders(const v1::AttachResponse& orders) {
  for (const v1::Assignment& order : orders.start()) {
    if (!order.helper()) started_[order.attempt_id()] = server::ExecutionId{order.execution_id()};
  }
  forgotten_.insert(orders.forget().begin(), orders.forget().end());
}

void Standby::OnPublishing(server::RunId run, int64_t revision) {
  published_revisions_[run] = std::max(published_revisions_[run], revision);
}

void Standby::OnTakenOver(server::Database& database) {
  is_cut_off_ = false;
  for (const auto& [id, execution] : started_) {
    const std::optional<v1::Attempt> attempt = FindStoredAttempt(database, execution, id);
    world_.Expect(attempt.has_value(), "the takeover lost attempt ", id, ", which was ordered");
    world_.Expect(!attempt || attempt->has_outcome() || !forgotten_.contains(id),
                  "the takeover lost the outcome of attempt ", id, ", which was forgotten");
  }
  for (const auto& [id, revision] : published_revisions_) {
    const absl::StatusOr<server::records::RunRecord> run = server::ReadRun(database, id);
    world_.Expect(run.ok() && run->revision() >= revision, "the takeover lost what run ", Raw(id),
                  " had published from");
  }
}

}  // namespace buildml::faults
