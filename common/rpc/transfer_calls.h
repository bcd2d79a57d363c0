// The calls of one transfer, which can be cancelled while the server is silent.

#ifndef COMMON_RPC_TRANSFER_CALLS_H_
#define COMMON_RPC_TRANSFER_CALLS_H_

#include <cstdint>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "common/base/periodic_task.h"
#include "common/rpc/transfer.h"

namespace buildml::rpc {

// Makes the contexts of a transfer's calls, one after another. Its own thread repeats the last
// report to `progress` several times a second, and cancels the call under way if that returns
// false. The arguments must outlive it. Thread-safe.
class TransferCalls {
 public:
  TransferCalls(const Connection& server, const Progress& progress);

  const std::shared_ptr<grpc::Channel>& channel() const { return server_.channel(); }
  std::shared_ptr<grpc::ClientContext> NewContext(
      absl::Duration timeout = absl::InfiniteDuration());
  // Says that `done` bytes have been moved. False once the transfer is cancelled.
  bool Report(int64_t done);

 private:
  const Connection& server_;
  const Progress& progress_;
  absl::Mutex mutex_;
  int64_t done_ ABSL_GUARDED_BY(mutex_) = 0;
  std::shared_ptr<grpc::ClientContext> context_ ABSL_GUARDED_BY(mutex_);
  PeriodicTask canceller_;
};

}  // namespace buildml::rpc

#endif  // COMMON_RPC_TRANSFER_CALLS_H_
