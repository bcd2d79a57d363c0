// The part of Executions that counts them against fair share and quotas.

#include "common/api/terms.h"
#include "server/scheduler/executions.h"

namespace buildml::server {

void Executions::Charge(const Execution& execution, int sign) {
  usage_.Charge(execution.spec(), sign);
  Quotas::Charge(execution, sign);
  queue_.Rerank(execution.spec().repository(), execution.spec().scope());
}

bool Executions::RefuseForQuota(Execution& execution, absl::Time now) {
  const std::string why = quotas_.Refuse(execution);
  if (why.empty()) return false;
  queue_.Remove(execution);
  End(execution, Failure(v1::FAILURE_KIND_SETUP, why), "", now);
  return true;
}

void Executions::DropToken(Execution& execution, absl::Time now) {
  if (execution.ended() || execution.record.quota_token().empty()) return;
  const NeedQueue* const need_queue = execution.need_queue;
  if (need_queue != nullptr) queue_.Remove(execution);
  if (execution.placed()) Quotas::Charge(execution, -1);
  execution.record.clear_quota_token();
  quotas_.Close({nullptr, std::exchange(execution.payers[kTokenPayer], nullptr)});
  if (execution.placed()) Quotas::Charge(execution, 1);
  if (need_queue != nullptr) queue_.Add(execution, need_queue->need, now);
  Touch(execution);
}

void Executions::SetQuota(const OwnerId& owner, const v1::QuotaLimits& limits) {
  quotas_.Set(owner, limits);
  if (!quotas_.limits_compute()) return;
  for (const auto& [signature, need_queue] : queue_.need_queues()) {
    for (const auto& [tenant, tenant_queue] : need_queue.tenant_queues) {
      if (tenant_queue.executions.empty() || !Quotas::IsTooLarge(tenant_queue.head())) continue;
      for (const Execution* execution : tenant_queue.executions) too_large_.insert(execution->id());
    }
  }
}

}  // namespace buildml::server
