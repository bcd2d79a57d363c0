// What each agent has been given, and so may touch. It is learned from the agents' streams, so the
// calls that move logs, files and source never wait for the scheduler.

#ifndef SERVER_ACCESS_ASSIGNMENTS_H_
#define SERVER_ACCESS_ASSIGNMENTS_H_

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "buildml/v1/agent.pb.h"
#include "server/access/tokens.h"

namespace buildml::server {

// Thread-safe.
class Assignments {
 public:
  Assignments(Readers& readers, const Tokens& tokens) : readers_(readers), tokens_(tokens) {}

  // An agent's stream has begun with `first`. Of the attempts that it reports, it is left with
  // those that the database says are its own. If this succeeds, OnClosed must follow.
  absl::Status OnHello(const Caller& caller, const v1::AttachRequest& first);
  // Call it before the orders are sent.
  void OnOrders(TokenId token, const std::string& agent, const v1::AttachResponse& orders);
  // Takes the execution id out of each report on an attempt that is not the agent's own. The
  // scheduler then has the attempt stopped, and can take no result from it.
  void DisownOthers(TokenId token, const std::string& agent, v1::AttachRequest& message) const;
  void OnClosed(TokenId token, const std::string& agent);

  // These give kPermissionDenied, or kUnavailable while the agent has yet to report.
  absl::Status CheckAnyAttempt(const Caller& caller) const;
  absl::Status CheckAttempt(const Caller& caller, const std::string& attempt_id) const;
  absl::Status CheckInput(const Caller& caller, const std::string& sha256) const;
  absl::Status CheckSource(const Caller& caller, const v1::FetchSourceRequest& request) const;

 private:
  struct Given {
    explicit Given(const v1::JobSpec& spec);

    absl::flat_hash_set<std::string> inputs;
    // Git object ids, by mirror.
    std::map<std::string, absl::flat_hash_set<std::string>> sources;
  };
  using Attempts = std::map<std::string, Given>;
  struct Holder {
    Attempts attempts;
    int streams = 0;
  };

  absl::Status Check(const Caller& caller, absl::string_view refusal,
                     const std::function<bool(const std::string&, const Given&)>& allows) const;

  Readers& readers_;
  const Tokens& tokens_;
  mutable std::mutex mutex_;
  // By token and agent.
  std::map<std::pair<TokenId, std::string>, Holder> holders_;
};

}  // namespace buildml::server

#endif  // SERVER_ACCESS_ASSIGNMENTS_H_
