#include "server/scheduler/need_queue.h"

namespace buildml::server {

bool InRankOrder::operator()(const Execution* a, const Execution* b) const {
  const auto key = [](const records::ExecutionRecord& r) {
    return std::tuple(-int64_t{r.priority()}, r.rank_time().seconds(), r.rank_time().nanos(),
                      r.id());
  };
  return key(a->record) < key(b->record);
}

std::vector<Execution*> NeedQueue::Executions() const {
  std::vector<Execution*> all;
  for (const auto& [owner, tenant_queue] : tenant_queues) {
    all.insert(all.end(), tenant_queue.executions.begin(), tenant_queue.executions.end());
  }
  return all;
}

}  // namespace buildml::server
