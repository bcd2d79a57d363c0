// The tokens. The database holds only their hashes, and is asked on every call.

#ifndef SERVER_ACCESS_AUTH_TOKENS_H_
#define SERVER_ACCESS_AUTH_TOKENS_H_

#include <string>
#include <vector>

#include "buildml/v1/tokens.pb.h"
#include "server/access/auth/caller.h"
#include "server/access/auth/token_watch.h"
#include "server/loop/loop.h"

namespace buildml::server {

// The names of the tokens in admin.token and agent.token.
inline constexpr char kFirstAdminToken[] = "admin";
inline constexpr char kFirstJoinToken[] = "agent";

// "admin", "submit", "read", "join" or "agent".
std::string NameOf(Role role);

// Makes, checks and revokes tokens. Thread-safe. Each call has the errors of the RPC that it
// serves.
class Tokens {
 public:
  Tokens(Path data_dir, Readers& readers, Loop& loop)
      : data_dir_(std::move(data_dir)), readers_(readers), loop_(loop) {}

  // Makes the token files that are missing, and has the database agree with them.
  absl::Status AdoptFiles();

  absl::StatusOr<Caller> Identify(absl::string_view secret) const;
  absl::Status CheckStillValid(const Caller& caller) const;
  absl::StatusOr<v1::Token> Describe(const Caller& caller) const;
  // Up to `most` tokens in order of name, starting past `after`.
  absl::StatusOr<std::vector<v1::Token>> List(const std::string& after, int64_t most) const;

  absl::StatusOr<v1::CreateTokenResponse> Create(const Caller& creator,
                                                 const v1::CreateTokenRequest& request);
  absl::Status Revoke(const std::string& name);

  absl::StatusOr<v1::Token> Join(const Caller& joiner, const v1::JoinRequest& request);
  // Has the scheduler forget an agent, and revokes its token.
  absl::Status RemoveAgent(const std::string& agent);

  TokenWatch& watch() { return watch_; }

 private:
  Path FileOf(const std::string& name) const { return data_dir_ / (name + ".token"); }

  const Path data_dir_;
  Readers& readers_;
  Loop& loop_;
  TokenWatch watch_;
};

}  // namespace buildml::server

#endif  // SERVER_ACCESS_AUTH_TOKENS_H_
