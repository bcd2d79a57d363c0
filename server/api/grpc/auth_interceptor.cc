#include "server/api/grpc/auth_interceptor.h"

#include <google/protobuf/util/field_mask_util.h>
#include <grpc/grpc.h>
#include <grpcpp/security/auth_metadata_processor.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/server_interceptor.h>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "common/base/clock.h"
#include "common/base/percent.h"
#include "server/access/auth/audit_log.h"
#include "server/access/auth/pod_tokens.h"
#include "server/access/auth/tokens.h"
#include "server/api/grpc/held_replies.h"
#include "server/api/grpc/rpc_util.h"

namespace buildml::server {
namespace {

namespace hooks = grpc::experimental;

absl::string_view HeaderOf(const std::multimap<grpc::string_ref, grpc::string_ref>& metadata,
                           const char* name) {
  const auto found = metadata.find(name);
  if (found == metadata.end()) return {};
  return {found->second.data(), found->second.size()};
}

const MethodRule* RuleOf(const ServiceRegistry& services, absl::string_view path) {
  const auto found = services.rules().find(std::string(path));
  return found == services.rules().end() ? nullptr : &found->second;
}

absl::Status CheckRole(const ServiceRegistry& services, const Caller& caller,
                       absl::string_view path) {
  if (absl::StartsWith(path, "/grpc.health.") || absl::StartsWith(path, "/grpc.reflection.")) {
    return caller.role == Role::kPod ? WrongRoleError(caller, path) : absl::OkStatus();
  }
  const MethodRule* const rule = RuleOf(services, path);
  if (rule == nullptr) return absl::UnimplementedError("the server has no such method");
  if (rule->roles.Has(caller.role)) return absl::OkStatus();
  return WrongRoleError(caller, rule->method);
}

// An agent learns from these calls' kUnauthenticated that it must join again or stop, so they keep
// that code past the limit on failed sign-ins.
bool IsHowAgentsSignIn(absl::string_view path) {
  return path == "/buildml.v1.TokenService/GetOwnToken" ||
         path == "/buildml.v1.AgentService/Attach";
}

// Checks a call's token and role from its headers alone, so that a refused caller's messages are
// never buffered.
class AuthProcessor final : public grpc::AuthMetadataProcessor {
 public:
  AuthProcessor(const CallChecks& checks, size_t lane) : checks_(checks), lane_(lane) {}

  // Says that Process does not block: tokens are looked up in memory. True would send every call
  // through another of gRPC's thread pools.
  bool IsBlocking() const override { return false; }

  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext* connection,
                       OutputMetadata*, OutputMetadata*) override {
    const std::string network = NetworkOf(*connection);
    const absl::string_view path = HeaderOf(metadata, ":path");
    const absl::StatusOr<Caller> caller =
        checks_.access.AuthenticateRpc(HeaderOf(metadata, "authorization"));
    if (caller.ok()) return rpc::ToGrpc(CheckRole(checks_.services, *caller, path));
    const auto refusal = checks_.limits.CountFailedSignIn(network);
    if (!refusal) return rpc::ToGrpc(caller.status());
    return {IsHowAgentsSignIn(path) ? grpc::UNAUTHENTICATED : grpc::RESOURCE_EXHAUSTED,
            absl::StrCat(caller.status().message(), "; ", refusal->message)};
  }

 private:
  // The network of the connection's peer, which its first call notes on it.
  std::string NetworkOf(grpc::AuthContext& connection) {
    constexpr char kProperty[] = "buildml_network";
    const absl::MutexLock lock(&mutex_);
    const std::vector<grpc::string_ref> noted = connection.FindPropertyValues(kProperty);
    if (!noted.empty()) return {noted.front().data(), noted.front().size()};
    std::string network = checks_.lanes.Leave(lane_);
    connection.AddProperty(kProperty, network);
    return network;
  }

  const CallChecks checks_;
  const size_t lane_;
  // Guards the properties of the lane's connections, whose calls can come on several threads.
  absl::Mutex mutex_;
};

// Tells the table that the connection of `peer` has brought a token. gRPC writes a peer as
// "ipv4:127.0.0.1:80" or "ipv6:[::1%zone]:80", with percent escapes.
void NoteSignIn(ConnectionTable& connections, const std::string& peer, const Caller& caller) {
  const std::string text = PercentDecode(peer).value_or(peer);
  const size_t start = text.find(':') + 1;
  const size_t end = text.rfind(':');
  int port = 0;
  if (end == std::string::npos || end < start || !absl::SimpleAtoi(text.substr(end + 1), &port)) {
    return;
  }
  const absl::string_view ip =
      absl::StripPrefix(absl::string_view(text).substr(start, end - start), "[");
  const TokenId token = caller.role == Role::kPod ? CredentialIdOf(caller.pod) : caller.token;
  connections.OnSignedIn(std::string(ip.substr(0, ip.find_first_of("%]"))), port, token,
                         caller.role);
}

// The limit on how many calls like this one its token may have at once, if there is one. A call of
// gRPC's callback API holds no thread, and any other holds one. An agent's calls are bounded by its
// host's size. An admin's have no limit on threads, since a refused call's handler still runs, and
// some of theirs act on an empty request.
std::optional<Limit> LimitOnCall(const Caller& caller, grpc::ServerContextBase& context,
                                 bool is_stream) {
  if (kAgents.Has(caller.role)) return std::nullopt;
  if (dynamic_cast<grpc::CallbackServerContext*>(&context) != nullptr) {
    return Limit::kFollowersPerToken;
  }
  if (caller.is_admin()) return std::nullopt;
  if (is_stream) return Limit::kTransfersPerToken;
  // A whole fleet may join at once with one token.
  return caller.role == Role::kJoin ? std::nullopt : std::optional(Limit::kCallsPerToken);
}

// The caller of each call in progress, by its context. gRPC has no place for data of one call: its
// AuthContext belongs to the connection.
class CallersOfCalls {
 public:
  static CallersOfCalls& Get() {
    static auto* const only = new CallersOfCalls();
    return *only;
  }

  void Add(const grpc::ServerContextBase* context, const Caller* caller) {
    const absl::MutexLock lock(&mutex_);
    callers_[context] = caller;
  }

  // Removes the entry only if it is still this caller's: a call can outlive its context, whose
  // address a newer call may have by now.
  void Remove(const grpc::ServerContextBase* context, const Caller* caller) {
    const absl::MutexLock lock(&mutex_);
    const auto found = callers_.find(context);
    if (found != callers_.end() && found->second == caller) callers_.erase(found);
  }

  Caller Find(const grpc::ServerContextBase* context) {
    const absl::MutexLock lock(&mutex_);
    const auto found = callers_.find(context);
    return found == callers_.end() ? Caller() : *found->second;
  }

 private:
  absl::Mutex mutex_;
  absl::flat_hash_map<const grpc::ServerContextBase*, const Caller*> callers_
      ABSL_GUARDED_BY(mutex_);
};

// Returns a function that ends the call with a given status. ServerContext::TryCancel would give
// the client CANCELLED, which it would retry.
TokenWatch::OnEnd EnderOf(grpc::ServerContextBase& context) {
  grpc_call_ref(context.c_call());
  return [call = std::shared_ptr<grpc_call>(context.c_call(), grpc_call_unref)](
             const absl::Status& why) {
    grpc_call_cancel_with_status(call.get(), static_cast<grpc_status_code>(why.code()),
                                 std::string(why.message()).c_str(), nullptr);
  };
}

// Follows one admitted call: records its caller, counts it against its token's limits, audits it,
// and ends a stream whose token lapses.
class CallInterceptor final : public hooks::Interceptor {
 public:
  CallInterceptor(const CallChecks& checks, hooks::ServerRpcInfo& call)
      : access_(checks.access),
        services_(checks.services),
        limits_(checks.limits),
        connections_(checks.connections),
        rule_(RuleOf(services_, absl::NullSafeStringView(call.method()))),
        context_(call.server_context()),
        is_stream_(call.type() != hooks::ServerRpcInfo::Type::UNARY) {}
  ~CallInterceptor() override { CallersOfCalls::Get().Remove(context_, &caller_); }

  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    using Point = hooks::InterceptionHookPoints;
    if (batch->QueryInterceptionHookPoint(Point::POST_RECV_INITIAL_METADATA)) OnStart();
    // Only our own services have rules, and only their messages are sure to be protobuf's.
    if (rule_ != nullptr && batch->QueryInterceptionHookPoint(Point::POST_RECV_MESSAGE)) {
      auto* const request = static_cast<google::protobuf::Message*>(batch->GetRecvMessage());
      if (request != nullptr) OnRequest(*request);
    }
    if (batch->QueryInterceptionHookPoint(Point::PRE_SEND_STATUS)) {
      OnEnd(static_cast<absl::StatusCode>(batch->GetSendStatus().error_code()));
    }
    batch->Proceed();
  }

 private:
  // The token is looked up again, since a request can follow its headers after any delay.
  void OnStart() {
    const absl::StatusOr<Caller> caller =
        access_.AuthenticateRpc(HeaderOf(context_->client_metadata(), "authorization"));
    absl::Status status = caller.ok() ? Admit(*caller) : caller.status();
    if (status.ok() && is_stream_) {
      watch_ = access_.tokens().watch().Add(*caller, EnderOf(*context_));
      status = access_.CheckStillValid(*caller);
    }
    if (status.ok()) {
      caller_ = *caller;
    } else {
      const TokenWatch::OnEnd end = EnderOf(*context_);
      end(status);
    }
    CallersOfCalls::Get().Add(context_, &caller_);
  }

  absl::Status Admit(const Caller& caller) {
    NoteSignIn(connections_, context_->peer(), caller);
    if (const std::optional<Limit> limit = LimitOnCall(caller, *context_, is_stream_)) {
      ASSIGN_OR_RETURN(reservation_, limits_.Reserve(*limit, caller));
    }
    return absl::OkStatus();
  }

  void OnRequest(google::protobuf::Message& request) {
    // Clears a refused caller's request, since an interceptor cannot keep the handler from running.
    if (caller_.role == Role::kNone) return request.Clear();
    if (!rule_->audited || finish_audit_ != nullptr) return;
    v1::AuditEntry entry;
    entry.set_actor(caller_.name);
    entry.set_action(rule_->method);
    entry.set_detail(AuditDetail(request, *rule_->audited));
    entry.set_peer(context_->peer());
    finish_audit_ = access_.audit_log().Begin(std::move(entry));
  }

  void OnEnd(absl::StatusCode code) {
    if (finish_audit_ != nullptr) finish_audit_(code);
    if (rule_ == nullptr || is_stream_ || services_.observe == nullptr) return;
    services_.observe(rule_->method, code, SteadyNow() - start_);
  }

  Access& access_;
  const ServiceRegistry& services_;
  RateLimits& limits_;
  ConnectionTable& connections_;
  const MethodRule* const rule_;
  grpc::ServerContextBase* const context_;
  const bool is_stream_;
  const absl::Time start_ = SteadyNow();
  Caller caller_;
  RateLimits::Reservation reservation_;
  std::shared_ptr<void> watch_;
  AuditLog::Finish finish_audit_;
};

class CallInterceptorFactory final : public hooks::ServerInterceptorFactoryInterface {
 public:
  explicit CallInterceptorFactory(const CallChecks& checks) : checks_(checks) {}

  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* call) override {
    return new CallInterceptor(checks_, *call);
  }

 private:
  const CallChecks checks_;
};

absl::Status CheckRule(const std::string& path, const MethodRule& rule) {
  const auto* const method = google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(
      absl::StrReplaceAll(path.substr(1), {{"/", "."}}));
  if (method == nullptr) return absl::InternalError("there is no method " + path);
  for (const std::string& field : rule.audited.value_or(std::vector<std::string>())) {
    if (google::protobuf::util::FieldMaskUtil::GetFieldDescriptors(method->input_type(), field,
                                                                   nullptr)) {
      continue;
    }
    return absl::InternalError(absl::StrCat("the request of ", path, " has no field ", field));
  }
  return absl::OkStatus();
}

}  // namespace

Caller CallerOf(const grpc::ServerContextBase* context) {
  return CallersOfCalls::Get().Find(context);
}

void InstallAuthProcessor(const CallChecks& checks, size_t lane,
                          grpc::ServerCredentials& credentials) {
  credentials.SetAuthMetadataProcessor(std::make_shared<AuthProcessor>(checks, lane));
}

absl::Status InstallAuthInterceptor(const CallChecks& checks, grpc::ServerBuilder& builder) {
  for (const auto& [path, rule] : checks.services.rules()) RETURN_IF_ERROR(CheckRule(path, rule));
  std::vector<std::unique_ptr<hooks::ServerInterceptorFactoryInterface>> factories;
  factories.push_back(std::make_unique<CallInterceptorFactory>(checks));
  if (checks.services.barrier != nullptr) factories.push_back(MakeReplyHolder(checks.services));
  builder.experimental().SetInterceptorCreators(std::move(factories));
  return absl::OkStatus();
}

}  // namespace buildml::server
