// The gRPC services that a server offers, each with the rules for its methods.

#ifndef SERVER_API_GRPC_SERVICE_REGISTRY_H_
#define SERVER_API_GRPC_SERVICE_REGISTRY_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "server/access/auth/caller.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace buildml::server {

class Barrier;

// Puts each call in the audit log, with these fields of its request and no others, as in
// Audited({"secret.name", "replace"}). Name none that can hold a secret.
inline std::optional<std::vector<std::string>> Audited(std::vector<std::string> fields = {}) {
  return fields;
}

struct MethodRule {
  // Such as "GetRun".
  std::string method;
  Roles roles;
  std::optional<std::vector<std::string>> audited = std::nullopt;
};

// A method that has no rule is refused to everyone. Rules know roles only: a handler checks the
// repository itself, with CallerOf.
class ServiceRegistry {
 public:
  // Adds a service and its rules, as in Add<v1::RunService>(std::make_unique<RunCalls>(...),
  // {{"GetRun", kReaders}}).
  template <typename Api>
  void Add(std::shared_ptr<grpc::Service> service, const std::vector<MethodRule>& rules) {
    BUILDML_CHECK(services_.emplace(Api::service_full_name(), std::move(service)).second);
    for (const MethodRule& rule : rules) {
      rules_.insert_or_assign(absl::StrCat("/", Api::service_full_name(), "/", rule.method), rule);
    }
  }

  // By the service's full name.
  const std::map<std::string, std::shared_ptr<grpc::Service>>& all() const { return services_; }
  // By "/package.Service/Method".
  const std::map<std::string, MethodRule>& rules() const { return rules_; }

  // When set, is told how each unary call that was let in ended, before its reply is sent. It may
  // block only for an audited call.
  std::function<void(const std::string& method, absl::StatusCode, absl::Duration)> observe;
  // When set, replies wait for it.
  Barrier* barrier = nullptr;

 private:
  std::map<std::string, std::shared_ptr<grpc::Service>> services_;
  std::map<std::string, MethodRule> rules_;
};

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_SERVICE_REGISTRY_H_
