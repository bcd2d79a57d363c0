#include "server/agents/order_sizes.h"

#include <utility>

#include "common/api/message_sizes.h"
#include "common/api/terms.h"

namespace buildml::server {
namespace {

v1::AttemptReport ReportOfOversized(const v1::Assignment& order, Bytes size) {
  const bool is_spec = SizeOf(order.spec()).count() > size.count() / 2;
  const MessagePart largest = is_spec ? LargestPart(order.spec()) : LargestPart(order);
  v1::AttemptReport report;
  report.set_attempt_id(order.attempt_id());
  report.set_execution_id(order.execution_id());
  report.set_phase(v1::ATTEMPT_PHASE_ENDED);
  *report.mutable_outcome() = Failure(
      v1::FAILURE_KIND_SETUP, DescribeExcess("the job's order", size, kLargestOrder, largest));
  return report;
}

}  // namespace

FittedOrders FitOrders(v1::AttachResponse orders) {
  FittedOrders fitted;
  if (SizeOf(orders) > kFullMessage) {
    google::protobuf::RepeatedPtrField<v1::Assignment> starts;
    starts.Swap(orders.mutable_start());
    Bytes filled = kFullMessage;
    for (v1::Assignment& order : starts) {
      const Bytes size = SizeOf(order);
      if (size > kLargestItem) {
        *fitted.failures.add_attempts() = ReportOfOversized(order, size);
        continue;
      }
      if (filled >= kFullMessage) {
        fitted.messages.emplace_back();
        filled = Bytes();
      }
      fitted.messages.back().add_start()->Swap(&order);
      filled += size;
    }
    if (orders.has_welcome() && !fitted.messages.empty()) {
      fitted.messages.front().mutable_welcome()->Swap(orders.mutable_welcome());
      orders.clear_welcome();
    }
  }
  // The other orders go last, since they may name an attempt that has just been started.
  fitted.messages.push_back(std::move(orders));
  return fitted;
}

}  // namespace buildml::server
