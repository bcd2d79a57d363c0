#include "server/api/grpc/compile_cache_service.h"

#include "absl/strings/str_cat.h"
#include "buildml/v1/compile_cache.grpc.pb.h"
#include "common/base/text.h"
#include "server/api/grpc/rpc_util.h"
#include "server/compile/address.h"
#include "server/compile/profiles.h"
#include "server/storage/db/runs.h"

namespace buildml::server {
namespace {

constexpr Bytes kEntryMessage = KiB(256);

// One HoldLease call. It takes no thread while it waits or holds, and owns itself until gRPC is
// done with it.
class LeaseCall final : public grpc::ServerWriteReactor<v1::HoldLeaseResponse> {
 public:
  static LeaseCall* Start(compile::Leases& leases,
                          const absl::StatusOr<compile::LeaseRequest>& request) {
    const auto call = std::make_shared<LeaseCall>();
    call->self_ = call;
    const auto on_granted = [weak = std::weak_ptr(call)] {
      if (const std::shared_ptr<LeaseCall> alive = weak.lock()) alive->OnGranted();
    };
    absl::StatusOr<compile::Leases::Handle> lease =
        request.ok() ? leases.Take(*request, on_granted) : request.status();
    if (lease.ok()) {
      call->lease_ = *std::move(lease);
    } else {
      call->End(lease.status());
    }
    return call.get();
  }

 private:
  void OnGranted() {
    absl::ReleasableMutexLock lock(&mutex_);
    if (ending_) return;
    writing_ = true;
    lock.Release();
    StartWrite(&reply_);
  }

  void OnWriteDone(bool /*ok*/) override {
    absl::ReleasableMutexLock lock(&mutex_);
    writing_ = false;
    if (!ending_) return;
    lock.Release();
    Finish(grpc::Status::CANCELLED);
  }

  void OnCancel() override { End(CallerGone()); }

  // Finishes the call, or leaves that to the end of a write that is under way.
  void End(const absl::Status& status) {
    if (const absl::MutexLock lock(&mutex_); std::exchange(ending_, true) || writing_) return;
    Finish(rpc::ToGrpc(status));
  }

  void OnDone() override {
    const std::shared_ptr<LeaseCall> last = std::move(self_);
    lease_.reset();
  }

  std::shared_ptr<LeaseCall> self_;
  compile::Leases::Handle lease_;
  const v1::HoldLeaseResponse reply_;
  absl::Mutex mutex_;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
};

class CompileCacheCalls final : public v1::CompileCacheService::WithCallbackMethod_HoldLease<
                                    v1::CompileCacheService::Service> {
 public:
  CompileCacheCalls(const Assignments& assignments, const compile::AttemptAccess& attempts,
                    const compile::EnteredAttempts& entered, compile::Store& store,
                    compile::Leases& leases)
      : assignments_(assignments),
        attempts_(attempts),
        entered_(entered),
        store_(store),
        leases_(leases) {}

  grpc::Status ReadEntry(grpc::ServerContext* context, const v1::ReadEntryRequest* request,
                         grpc::ServerWriter<v1::ReadEntryResponse>* writer) override {
    return rpc::ToGrpc(SendEntry(CallerOf(context), *request, *writer));
  }

  grpc::Status WriteEntry(grpc::ServerContext* context,
                          grpc::ServerReader<v1::WriteEntryRequest>* reader,
                          v1::WriteEntryResponse*) override {
    return rpc::ToGrpc(ReceiveEntry(CallerOf(context), *reader));
  }

  using WithCallbackMethod_HoldLease::HoldLease;
  grpc::ServerWriteReactor<v1::HoldLeaseResponse>* HoldLease(
      grpc::CallbackServerContext* context, const v1::HoldLeaseRequest* request) override {
    return LeaseCall::Start(leases_, LeaseRequestOf(CallerOf(context), *request));
  }

  grpc::Status WriteProfile(grpc::ServerContext* context,
                            grpc::ServerReader<v1::WriteProfileRequest>* reader,
                            v1::WriteProfileResponse*) override {
    return rpc::ToGrpc(ReceiveProfile(*context, *reader));
  }

 private:
  absl::StatusOr<compile::View> ViewOf(const Caller& caller, const std::string& attempt_id) const {
    ASSIGN_OR_RETURN(const auto facts, assignments_.CompileFacts(caller, attempt_id));
    return attempts_.ViewOf(facts);
  }

  absl::StatusOr<compile::View> ViewToWrite(const Caller& caller,
                                            const std::string& attempt_id) const {
    ASSIGN_OR_RETURN(compile::View view, ViewOf(caller, attempt_id));
    RETURN_IF_ERROR(entered_.CheckNotEntered(attempt_id));
    return view;
  }

  absl::Status SendEntry(const Caller& caller, const v1::ReadEntryRequest& request,
                         grpc::ServerWriter<v1::ReadEntryResponse>& writer) {
    ASSIGN_OR_RETURN(const compile::View view, ViewOf(caller, request.attempt_id()));
    RETURN_IF_ERROR(compile::CheckRpcName(request.name()));
    const auto wants_bytes = [&request](const std::string& sha256) {
      return !request.head_only() && sha256 != request.held_sha256();
    };
    ASSIGN_OR_RETURN(const compile::Hit hit, store_.Read(view, request.name(), wants_bytes));
    v1::ReadEntryResponse message;
    message.set_sha256(hit.sha256);
    message.set_size_bytes(hit.size);
    const int64_t end = wants_bytes(hit.sha256) ? hit.size : 0;
    int64_t offset = 0;
    do {
      if (offset < end) {
        ASSIGN_OR_RETURN(*message.mutable_data(), hit.ReadAt(offset, kEntryMessage.count()));
        offset += std::ssize(message.data());
      }
      if (!writer.Write(message)) return CallerGone();
      message.Clear();
    } while (offset < end);
    return absl::OkStatus();
  }

  absl::Status ReceiveEntry(const Caller& caller,
                            grpc::ServerReader<v1::WriteEntryRequest>& reader) {
    v1::WriteEntryRequest message;
    if (!reader.Read(&message)) return absl::InvalidArgumentError("the stream is empty");
    const std::string attempt_id = message.attempt_id();
    ASSIGN_OR_RETURN(const compile::View view, ViewToWrite(caller, attempt_id));
    RETURN_IF_ERROR(compile::CheckRpcName(message.name()));
    ASSIGN_OR_RETURN(const auto entry, store_.Write(view, message.name(), message.size_bytes()));
    do {
      RETURN_IF_ERROR(entry->Append(message.data()));
    } while (reader.Read(&message));
    // The attempt may have ended or been entered while the bytes came.
    RETURN_IF_ERROR(ViewToWrite(caller, attempt_id).status());
    return entry->Commit();
  }

  absl::StatusOr<compile::LeaseRequest> LeaseRequestOf(const Caller& caller,
                                                       const v1::HoldLeaseRequest& request) const {
    ASSIGN_OR_RETURN(const auto facts, assignments_.CompileFacts(caller, request.attempt_id()));
    RETURN_IF_ERROR(entered_.CheckNotEntered(facts.attempt_id));
    if (!IsSha256(request.key())) {
      return absl::InvalidArgumentError("a lease's key is 64 lower-case hex digits");
    }
    return compile::LeaseRequest{facts.attempt_id, facts.repository, facts.scope, request.key(),
                                 request.wait()};
  }

  // Unlike an entry, a profile is also taken from an attempt that is being stopped or was entered.
  absl::Status ReceiveProfile(grpc::ServerContext& context,
                              grpc::ServerReader<v1::WriteProfileRequest>& reader) {
    v1::WriteProfileRequest message;
    if (!reader.Read(&message)) return absl::InvalidArgumentError("the stream is empty");
    ASSIGN_OR_RETURN(const auto facts,
                     assignments_.CompileFacts(CallerOf(&context), message.attempt_id()));
    bool is_first = true;
    const auto next = [&](v1::CompileProfile& part) -> absl::StatusOr<bool> {
      const bool more = std::exchange(is_first, false) || reader.Read(&message);
      if (context.IsCancelled()) return CallerGone();
      part.Swap(message.mutable_profile());
      return more;
    };
    return compile::WriteProfile(store_, {facts.repository, facts.scope}, facts.attempt_id, next);
  }

  const Assignments& assignments_;
  const compile::AttemptAccess& attempts_;
  const compile::EnteredAttempts& entered_;
  compile::Store& store_;
  compile::Leases& leases_;
};

class ProfileCalls final : public v1::ProfileService::Service {
 public:
  ProfileCalls(Readers& readers, compile::Store& store) : readers_(readers), store_(store) {}

  grpc::Status ReadProfile(grpc::ServerContext* context, const v1::ReadProfileRequest* request,
                           grpc::ServerWriter<v1::ReadProfileResponse>* writer) override {
    return rpc::ToGrpc(Send(CallerOf(context), *request, *writer));
  }

 private:
  absl::Status Send(const Caller& caller, const v1::ReadProfileRequest& request,
                    grpc::ServerWriter<v1::ReadProfileResponse>& writer) {
    const RunId id{request.run_id()};
    RETURN_IF_ERROR(CheckSeesRun(readers_, caller, id));
    ASSIGN_OR_RETURN(const records::RunRecord run, readers_.Get(ReadRun, id));
    const absl::StatusOr<records::JobRecord> job =
        readers_.Get(ReadJob, JobRef{id, request.job_index()});
    if (absl::IsNotFound(job.status())) {
      return absl::NotFoundError(
          absl::StrCat("run ", Raw(id), " has no job ", request.job_index()));
    }
    RETURN_IF_ERROR(job.status());
    if (compile::FindAttemptOrHelper(job->job().attempts(), request.attempt_id()) == nullptr) {
      return absl::NotFoundError(
          absl::StrCat(job->job().name(), " has no attempt ", Quote(request.attempt_id())));
    }
    // The job's build was in the run's scope or in "protected", which is what this view reads.
    const compile::View view = {run.run().repository(), run.run().scope()};
    return compile::ReadProfile(store_, view, request.attempt_id(), [&](v1::CompileProfile part) {
      v1::ReadProfileResponse message;
      *message.mutable_profile() = std::move(part);
      return writer.Write(message) ? absl::OkStatus() : CallerGone();
    });
  }

  Readers& readers_;
  compile::Store& store_;
};

}  // namespace

void AddCompileCacheServices(Readers& readers, const Assignments& assignments,
                             const compile::AttemptAccess& attempts,
                             const compile::EnteredAttempts& entered, compile::Store& store,
                             compile::Leases& leases, ServiceRegistry& services) {
  services.Add<v1::CompileCacheService>(
      std::make_unique<CompileCacheCalls>(assignments, attempts, entered, store, leases),
      {{"ReadEntry", kAgents},
       {"WriteEntry", kAgents},
       {"HoldLease", kAgents},
       {"WriteProfile", kAgents}});
  services.Add<v1::ProfileService>(std::make_unique<ProfileCalls>(readers, store),
                                   {{"ReadProfile", kReaders}});
}

}  // namespace buildml::server
