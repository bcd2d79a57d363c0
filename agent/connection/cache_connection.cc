#include "agent/connection/cache_connection.h"

#include <grpcpp/channel.h>

#include <atomic>

#include "buildml/v1/compile_cache.grpc.pb.h"
#include "common/base/status.h"
#include "common/rpc/status.h"

namespace buildml::agent {
namespace {

// Each lease is an open call, and the server takes 1,024 at once on a connection. The rest are kept
// for entries, logs and artifacts.
constexpr int kMostLeaseCalls = 640;
constexpr absl::Duration kProfileTimeout = absl::Seconds(20);
constexpr size_t kProfilePieceBytes = 512 << 10;

using CacheStub = v1::CompileCacheService::Stub;

class LeaseCall final : public CacheServer::Lease {
 public:
  LeaseCall(std::unique_ptr<grpc::ClientContext> context, std::atomic<int>& count)
      : context_(std::move(context)), count_(count), admitted_(++count <= kMostLeaseCalls) {}
  LeaseCall(const LeaseCall&) = delete;
  LeaseCall& operator=(const LeaseCall&) = delete;

  ~LeaseCall() override {
    if (stream_ != nullptr) {
      context_->TryCancel();
      stream_->Finish();
    }
    --count_;
  }

  absl::Status Await(CacheStub stub, const v1::HoldLeaseRequest& request,
                     const std::stop_token& stop) {
    if (!admitted_) return absl::ResourceExhaustedError("this agent has too many leases");
    const std::stop_callback cancel(stop, [this] { context_->TryCancel(); });
    stream_ = stub.HoldLease(context_.get(), request);
    if (v1::HoldLeaseResponse granted; stream_->Read(&granted)) return absl::OkStatus();
    RETURN_IF_ERROR(rpc::FromGrpc(std::exchange(stream_, nullptr)->Finish()));
    return absl::UnavailableError("the server ended the call without a lease");
  }

 private:
  const std::unique_ptr<grpc::ClientContext> context_;
  std::atomic<int>& count_;
  const bool admitted_;
  std::unique_ptr<grpc::ClientReader<v1::HoldLeaseResponse>> stream_;
};

class CacheConnection final : public CacheServer {
 public:
  explicit CacheConnection(rpc::Connection connection) : connection_(std::move(connection)) {}

  absl::Status ReadEntry(const v1::ReadEntryRequest& request, const EntrySink& sink,
                         const std::stop_token& stop) override {
    const auto context = connection_.NewContext();
    const std::stop_callback cancel(stop, [&context] { context->TryCancel(); });
    const auto stream = Stub().ReadEntry(context.get(), request);
    absl::Status status;
    for (v1::ReadEntryResponse piece; status.ok() && stream->Read(&piece);) status = sink(piece);
    if (!status.ok()) context->TryCancel();
    status.Update(rpc::FromGrpc(stream->Finish()));
    return status;
  }

  absl::Status WriteEntry(v1::WriteEntryRequest piece, const EntrySource& source,
                          const std::stop_token& stop) override {
    ASSIGN_OR_RETURN(*piece.mutable_data(), source());
    const auto context = connection_.NewContext();
    const std::stop_callback cancel(stop, [&context] { context->TryCancel(); });
    v1::WriteEntryResponse response;
    const auto stream = Stub().WriteEntry(context.get(), &response);
    absl::StatusOr<std::string> next = "";
    while (stream->Write(piece) && (next = source()).ok() && !next->empty()) {
      piece.Clear();
      piece.mutable_data()->swap(*next);
    }
    if (next.ok()) {
      stream->WritesDone();
    } else {
      context->TryCancel();
    }
    absl::Status status = next.status();
    status.Update(rpc::FromGrpc(stream->Finish()));
    return status;
  }

  absl::StatusOr<std::unique_ptr<Lease>> HoldLease(const v1::HoldLeaseRequest& request,
                                                   const std::stop_token& stop) override {
    auto lease = std::make_unique<LeaseCall>(connection_.NewContext(), lease_calls_);
    RETURN_IF_ERROR(lease->Await(Stub(), request, stop));
    return lease;
  }

  absl::Status WriteProfile(const std::string& attempt_id,
                            const v1::CompileProfile& profile) override {
    const auto context = connection_.NewContext(kProfileTimeout);
    v1::WriteProfileResponse response;
    const auto stream = Stub().WriteProfile(context.get(), &response);
    v1::WriteProfileRequest piece;
    piece.set_attempt_id(attempt_id);
    int next = 0;
    do {
      for (size_t size = 0; next < profile.calls_size() && size < kProfilePieceBytes; ++next) {
        *piece.mutable_profile()->add_calls() = profile.calls(next);
        size += profile.calls(next).ByteSizeLong();
      }
      if (!stream->Write(piece)) break;
      piece.Clear();
    } while (next < profile.calls_size());
    stream->WritesDone();
    return rpc::FromGrpc(stream->Finish());
  }

 private:
  CacheStub Stub() const { return {connection_.channel()}; }

  const rpc::Connection connection_;
  std::atomic<int> lease_calls_ = 0;
};

}  // namespace

std::unique_ptr<CacheServer> ConnectToCache(rpc::Connection connection) {
  return std::make_unique<CacheConnection>(std::move(connection));
}

}  // namespace buildml::agent
