#include "server/api/grpc/held_replies.h"

#include <grpc/grpc.h>
#include <grpcpp/server_context.h>

#include <string>

#include "absl/algorithm/container.h"
#include "server/loop/barrier.h"

namespace buildml::server {
namespace {

// The methods that carry bytes in bulk and vouch for no commit. Every other is held, so a new one
// is safe by default. Attach holds its orders itself: here each would wait for a round of its own.
constexpr absl::string_view kMethodsNotHeld[] = {
    "Attach",     "AppendLog", "ReadLog",      "FetchSource", "DownloadBlob",
    "Backup",     "OpenShell", "ServeShell",   "ReadEntry",   "DownloadBlobs",
    "WriteEntry", "HoldLease", "WriteProfile", "ReadProfile"};

// A held reply takes no thread of its own: gRPC lets an interceptor proceed later, from any thread.
class ReplyHolder final : public grpc::experimental::Interceptor {
 public:
  ReplyHolder(Barrier& barrier, grpc::ServerContextBase& context, bool is_audited)
      : barrier_(barrier), context_(context), is_audited_(is_audited) {}

  void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
    using Point = grpc::experimental::InterceptionHookPoints;
    if (!batch->QueryInterceptionHookPoint(Point::PRE_SEND_MESSAGE) &&
        !batch->QueryInterceptionHookPoint(Point::PRE_SEND_STATUS)) {
      return batch->Proceed();
    }
    // Such a call may have changed a file after its last commit, as an eviction does.
    if (is_audited_) barrier_.NoteChange();
    // The call cannot end before its batch has proceeded, so both pointers stay valid.
    barrier_.Ask([batch, call = context_.c_call()](const absl::Status& status) {
      if (!status.ok()) {
        grpc_call_cancel_with_status(call, GRPC_STATUS_UNAVAILABLE,
                                     std::string(status.message()).c_str(), nullptr);
      }
      batch->Proceed();
    });
  }

 private:
  Barrier& barrier_;
  grpc::ServerContextBase& context_;
  const bool is_audited_;
};

class ReplyHolderFactory final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit ReplyHolderFactory(const ServiceRegistry& services) : services_(services) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    // gRPC's own services, for health and reflection, have no rules.
    const auto rule = services_.rules().find(std::string(absl::NullSafeStringView(call->method())));
    if (rule == services_.rules().end() ||
        absl::c_linear_search(kMethodsNotHeld, rule->second.method)) {
      return nullptr;
    }
    return new ReplyHolder(*services_.barrier, *call->server_context(),
                           rule->second.audited.has_value());
  }

 private:
  const ServiceRegistry& services_;
};

}  // namespace

std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> MakeReplyHolder(
    const ServiceRegistry& services) {
  return std::make_unique<ReplyHolderFactory>(services);
}

}  // namespace buildml::server
