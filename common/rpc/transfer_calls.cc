#include "common/rpc/transfer_calls.h"

#include "grpcpp/client_context.h"

namespace buildml::rpc {

TransferCalls::TransferCalls(const Connection& server, const Progress& progress)
    : server_(server), progress_(progress) {
  static constexpr absl::Duration kInterval = absl::Milliseconds(100);
  canceller_.Start(kInterval, [this] {
    const absl::MutexLock lock(&mutex_);
    if (!progress_(done_) && context_ != nullptr) context_->TryCancel();
    return kInterval;
  });
}

std::shared_ptr<grpc::ClientContext> TransferCalls::NewContext(absl::Duration timeout) {
  const absl::MutexLock lock(&mutex_);
  context_ = server_.NewContext(timeout);
  return context_;
}

bool TransferCalls::Report(int64_t done) {
  const absl::MutexLock lock(&mutex_);
  done_ = done;
  return progress_(done);
}

}  // namespace buildml::rpc
