// The tokens. The database holds only their hashes, and calls are checked against a copy in memory.

#ifndef SERVER_ACCESS_AUTH_TOKENS_H_
#define SERVER_ACCESS_AUTH_TOKENS_H_

#include <functional>
#include <string>
#include <vector>

#include "buildml/v1/tokens.pb.h"
#include "server/access/auth/caller.h"
#include "server/access/auth/token_table.h"
#include "server/access/auth/token_watch.h"
#include "server/loop/loop.h"

namespace buildml::server {

// The names of the tokens in admin.token and agent.token.
inline constexpr char kFirstAdminToken[] = "admin";
inline constexpr char kFirstJoinToken[] = "agent";

// "admin", "release", "submit", "read", "join", "agent", "upload" or "pod".
std::string NameOf(Role role);
// The kPermissionDenied for a caller whose role may not call `method`.
absl::Status WrongRoleError(const Caller& caller, absl::string_view method);

// Makes, checks and revokes tokens. Thread-safe. Each call has the errors of the RPC that it
// serves.
class Tokens {
 public:
  Tokens(Path data_dir, Readers& readers, Loop& loop)
      : data_dir_(std::move(data_dir)), readers_(readers), loop_(loop) {}

  // Makes the token files that are missing, has the database agree with them, and reads every token
  // into memory. From then on, only this object may change the database's tokens.
  absl::Status Load();

  // Identify, HolderOf and CheckStillValid do no I/O.
  absl::StatusOr<Caller> Identify(absl::string_view secret) const;
  std::optional<Caller> HolderOf(TokenId token) const { return table_.Find(token); }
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
  // Runs `event` on the loop, and waits. If it succeeds, `committed` runs there after the commit,
  // so that `table_` changes in the order that the database does.
  absl::Status Commit(Loop::Event event, const std::function<void()>& committed);
  // Commits `event`, which stores the token with this hash, and lets that token in.
  absl::Status CommitAddition(const std::string& sha256, const Loop::Event& event);
  // Runs `event`, deletes the token whose id it returns, and shuts that token out after the commit.
  absl::Status CommitRemoval(const std::function<absl::StatusOr<int64_t>(LoopContext&)>& event);

  const Path data_dir_;
  Readers& readers_;
  Loop& loop_;
  TokenTable table_;
  TokenWatch watch_;
};

}  // namespace buildml::server

#endif  // SERVER_ACCESS_AUTH_TOKENS_H_
