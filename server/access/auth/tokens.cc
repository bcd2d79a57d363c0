#include "server/access/auth/tokens.h"

#include <future>
#include <memory>
#include <set>

#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/api/times.h"
#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/rpc/connection.h"
#include "server/scheduler/pools.h"
#include "server/storage/db/indexes.h"
#include "server/storage/db/recovery.h"
#include "server/storage/db/repos.h"
#include "server/storage/db/tokens.h"

namespace buildml::server {
namespace {

constexpr size_t kShortestToken = 16;
constexpr char kAgentTokenPrefix[] = "agent/";
constexpr absl::Duration kLongestLifetime = absl::Hours(24 * 365 * 100);

std::string TokenNameOfAgent(const std::string& agent) { return kAgentTokenPrefix + agent; }

Role RoleOf(const v1::Token& token) {
  switch (token.role()) {
    case v1::TOKEN_ROLE_ADMIN:
      return Role::kAdmin;
    case v1::TOKEN_ROLE_RELEASE:
      return Role::kRelease;
    case v1::TOKEN_ROLE_SUBMIT:
      return Role::kSubmit;
    case v1::TOKEN_ROLE_READ:
      return Role::kRead;
    case v1::TOKEN_ROLE_UPLOAD:
      return Role::kUpload;
    case v1::TOKEN_ROLE_JOIN:
      return Role::kJoin;
    case v1::TOKEN_ROLE_AGENT:
      return Role::kAgent;
    default:
      return Role::kNone;
  }
}

Caller CallerOf(TokenId id, const v1::Token& token) {
  Caller caller = {.role = RoleOf(token),
                   .token = id,
                   .name = token.name(),
                   .repositories = {token.repositories().begin(), token.repositories().end()},
                   .pool = token.pool()};
  if (caller.role == Role::kAgent) {
    caller.agent = std::string(absl::StripPrefix(token.name(), kAgentTokenPrefix));
  }
  if (caller.role == Role::kUpload) {
    caller.indexes.assign(token.indexes().begin(), token.indexes().end());
    if (!caller.repositories.empty()) caller.uploads_for = caller.repositories.front();
    caller.repositories.clear();
  }
  if (token.has_expire_time()) caller.expiry = FromProto(token.expire_time());
  return caller;
}

absl::StatusOr<Caller> ReadHolder(Database& database, const std::string& sha256) {
  ASSIGN_OR_RETURN(const auto found, FindTokenByHash(database, sha256));
  if (!found) return absl::InternalError("a stored token cannot be found by its hash");
  return CallerOf(TokenId{found->id}, found->token);
}

absl::StatusOr<std::string> HashOfTokenFile(const Path& path) {
  if (!Exists(path)) RETURN_IF_ERROR(WriteFileDurably(path, rpc::NewToken() + "\n", 0600));
  ASSIGN_OR_RETURN(const std::string token, rpc::ReadTokenFile(path));
  if (token.size() >= kShortestToken) return Sha256Hex(token);
  return absl::InvalidArgumentError(
      absl::StrCat(path.string(), " holds fewer than ", kShortestToken,
                   " characters; delete it to have a new token made"));
}

absl::Status SaveToken(LoopContext& ctx, const std::string& sha256, v1::Token& token) {
  *token.mutable_create_time() = ToProto(ctx.now);
  return InsertToken(ctx.database, sha256, token);
}

absl::Status AdoptToken(LoopContext& ctx, const std::string& name, v1::TokenRole role,
                        const std::string& sha256) {
  ASSIGN_OR_RETURN(const auto stored, FindTokenByName(ctx.database, name));
  if (stored && stored->sha256 == sha256) return absl::OkStatus();
  v1::Token token;
  token.set_name(name);
  token.set_role(role);
  if (role == v1::TOKEN_ROLE_JOIN) token.set_pool(kDefaultPool);
  return SaveToken(ctx, sha256, token);
}

absl::Status CheckPlain(absl::string_view what, const std::string& name) {
  if (IsPlainName(name)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(what, " takes 1 to 63 letters, digits, \".\", \"_\" or \"-\""));
}

// The fields of `asked` that a caller may set, checked and in their stored form.
absl::StatusOr<v1::Token> CheckedToken(const v1::Token& asked) {
  RETURN_IF_ERROR(CheckPlain("a token's name", asked.name()));
  if (asked.name() == kFirstAdminToken || asked.name() == kFirstJoinToken) {
    return absl::InvalidArgumentError(
        absl::StrCat("the name \"", asked.name(), "\" is kept for ", asked.name(), ".token"));
  }
  const Role role = RoleOf(asked);
  if (role == Role::kNone || role == Role::kAgent) {
    return absl::InvalidArgumentError(
        "a token's role is admin, release, submit, read, upload or join");
  }
  if ((role == Role::kAdmin || role == Role::kJoin) && !asked.repositories().empty()) {
    return absl::InvalidArgumentError(
        "only release, submit, read and upload tokens can be kept to repositories");
  }
  if (role != Role::kJoin && !asked.pool().empty()) {
    return absl::InvalidArgumentError("only a join token has a pool");
  }
  if ((role == Role::kUpload) == asked.indexes().empty()) {
    return absl::InvalidArgumentError(role == Role::kUpload
                                          ? "an upload token needs an index to fill; add --index"
                                          : "only an upload token has indexes");
  }
  v1::Token token;
  token.set_name(asked.name());
  token.set_role(asked.role());
  const std::set<std::string> distinct(asked.repositories().begin(), asked.repositories().end());
  token.mutable_repositories()->Assign(distinct.begin(), distinct.end());
  if (role == Role::kUpload && distinct.size() > 1) {
    return absl::InvalidArgumentError("an upload token's files belong to one repository");
  }
  const std::set<std::string> indexes(asked.indexes().begin(), asked.indexes().end());
  token.mutable_indexes()->Assign(indexes.begin(), indexes.end());
  if (role == Role::kJoin) {
    token.set_pool(asked.pool().empty() ? kDefaultPool : asked.pool());
    RETURN_IF_ERROR(CheckPlain("a pool's name", token.pool()));
  }
  return token;
}

// kAlreadyExists unless an agent may join as `name`, which must have no token yet. If the name has
// an agent record, the instance id must match it, and so must the pool, since that agent may still
// hold attempts.
absl::Status CheckNameIsFree(Database& database, const std::string& name,
                             const std::string& instance_id, const std::string& pool) {
  ASSIGN_OR_RETURN(const auto token, FindTokenByName(database, TokenNameOfAgent(name)));
  ASSIGN_OR_RETURN(const auto known, FindAgentRecord(database, name));
  if (!token && (!known || SecretsEqual(known->instance_id(), instance_id))) {
    if (!known || PoolOf(known->host()) == pool) return absl::OkStatus();
    return absl::AlreadyExistsError(absl::StrCat(name, " is in the pool ", PoolOf(known->host()),
                                                 "; to move it to ", pool,
                                                 ", run `buildctl-ml agents remove ", name, "`"));
  }
  return absl::AlreadyExistsError(absl::StrCat(
      "another agent named ", name, " has joined; give this one its own --name or, if that one is ",
      "gone for good, run `buildctl-ml agents remove ", name, "`"));
}

}  // namespace

std::string NameOf(Role role) {
  constexpr const char* kNames[] = {"none",  "admin",   "submit", "read", "join",
                                    "agent", "release", "upload", "pod"};
  return kNames[static_cast<size_t>(role)];
}

absl::Status WrongRoleError(const Caller& caller, absl::string_view method) {
  return absl::PermissionDeniedError(absl::StrCat("the token \"", caller.name, "\" has the role ",
                                                  NameOf(caller.role), ", which may not call ",
                                                  method));
}

absl::Status Tokens::Load() {
  ASSIGN_OR_RETURN(const std::string admin, HashOfTokenFile(FileOf(kFirstAdminToken)));
  ASSIGN_OR_RETURN(const std::string join, HashOfTokenFile(FileOf(kFirstJoinToken)));
  if (admin == join) {
    return absl::InvalidArgumentError(absl::StrCat(
        "admin.token and agent.token in ", data_dir_.string(),
        " are the same, which would make every agent an admin; delete one to have it made anew"));
  }
  return loop_.Call([&](LoopContext& ctx) -> absl::Status {
    RETURN_IF_ERROR(AdoptToken(ctx, kFirstAdminToken, v1::TOKEN_ROLE_ADMIN, admin));
    RETURN_IF_ERROR(AdoptToken(ctx, kFirstJoinToken, v1::TOKEN_ROLE_JOIN, join));
    ASSIGN_OR_RETURN(const std::vector<std::string> hashes, AllTokenHashes(ctx.database));
    for (const std::string& sha256 : hashes) {
      ASSIGN_OR_RETURN(Caller holder, ReadHolder(ctx.database, sha256));
      table_.Add(sha256, std::move(holder));
    }
    return absl::OkStatus();
  });
}

absl::Status Tokens::Commit(Loop::Event event, const std::function<void()>& committed) {
  const auto result = std::make_shared<std::promise<absl::Status>>();
  loop_.Post(std::move(event), [result, &committed](const absl::Status& status) {
    if (status.ok()) committed();
    result->set_value(status);
  });
  return result->get_future().get();
}

absl::Status Tokens::CommitAddition(const std::string& sha256, const Loop::Event& event) {
  Caller holder;
  return Commit(
      [&](LoopContext& ctx) -> absl::Status {
        RETURN_IF_ERROR(event(ctx));
        ASSIGN_OR_RETURN(holder, ReadHolder(ctx.database, sha256));
        return absl::OkStatus();
      },
      [&] { table_.Add(sha256, std::move(holder)); });
}

absl::Status Tokens::CommitRemoval(
    const std::function<absl::StatusOr<int64_t>(LoopContext&)>& event) {
  int64_t id = 0;
  RETURN_IF_ERROR(Commit(
      [&](LoopContext& ctx) -> absl::Status {
        ASSIGN_OR_RETURN(id, event(ctx));
        return DeleteToken(ctx.database, id);
      },
      [&] { table_.Remove(TokenId{id}); }));
  watch_.OnRevoked(TokenId{id});
  return absl::OkStatus();
}

absl::StatusOr<Caller> Tokens::Identify(absl::string_view secret) const {
  Caller caller = table_.Find(Sha256Hex(secret)).value_or(Caller());
  if (caller.role == Role::kNone) {
    return absl::UnauthenticatedError("the token is not known here, or has been revoked");
  }
  if (caller.expiry <= absl::Now()) return ExpiredError(caller.expiry);
  return caller;
}

absl::Status Tokens::CheckStillValid(const Caller& caller) const {
  if (caller.expiry <= absl::Now()) return ExpiredError(caller.expiry);
  return table_.Has(caller.stored_token()) ? absl::OkStatus() : RevokedError();
}

absl::StatusOr<v1::Token> Tokens::Describe(const Caller& caller) const {
  ASSIGN_OR_RETURN(auto found, readers_.Get(FindTokenById, static_cast<int64_t>(caller.token)));
  if (!found) return RevokedError();
  return std::move(found->token);
}

absl::StatusOr<std::vector<v1::Token>> Tokens::List(const std::string& after, int64_t most) const {
  return readers_.Get(ListTokens, after, most);
}

absl::StatusOr<v1::CreateTokenResponse> Tokens::Create(const Caller& creator,
                                                       const v1::CreateTokenRequest& request) {
  v1::CreateTokenResponse response;
  v1::Token& token = *response.mutable_token();
  ASSIGN_OR_RETURN(token, CheckedToken(request.token()));
  token.set_creator(creator.name);
  if (request.has_lifetime()) {
    const absl::Duration lifetime = FromProto(request.lifetime());
    if (lifetime <= absl::ZeroDuration() || lifetime > kLongestLifetime) {
      return absl::InvalidArgumentError("a token's lifetime is more than 0 and up to 100 years");
    }
    *token.mutable_expire_time() = ToProto(absl::Now() + lifetime);
  }
  response.set_secret(rpc::NewToken());
  const std::string sha256 = Sha256Hex(response.secret());
  RETURN_IF_ERROR(CommitAddition(sha256, [&](LoopContext& ctx) -> absl::Status {
    for (const std::string& repository : token.repositories()) {
      RETURN_IF_ERROR(ReadRepo(ctx.database, repository).status());
    }
    for (const std::string& name : token.indexes()) {
      RETURN_IF_ERROR(index::ReadIndex(ctx.database, name).status());
    }
    ASSIGN_OR_RETURN(const auto taken, FindTokenByName(ctx.database, token.name()));
    if (!taken) return SaveToken(ctx, sha256, token);
    return absl::AlreadyExistsError(
        absl::StrCat("there is a token named \"", token.name(), "\"; revoke it first"));
  }));
  return response;
}

absl::Status Tokens::Revoke(const std::string& name) {
  // Removes a built-in token's file first, or the next start would bring the token back from it.
  if (name == kFirstAdminToken || name == kFirstJoinToken) {
    RETURN_IF_ERROR(RemoveTree(FileOf(name)));
    RETURN_IF_ERROR(SyncDirectory(data_dir_));
  }
  return CommitRemoval([&](LoopContext& ctx) -> absl::StatusOr<int64_t> {
    ASSIGN_OR_RETURN(const auto found, FindTokenByName(ctx.database, name));
    if (found) return found->id;
    ASSIGN_OR_RETURN(const auto names, ListTokenNames(ctx.database));
    return absl::NotFoundError(
        absl::StrCat("there is no token named \"", name, "\"", DidYouMean(name, names)));
  });
}

absl::StatusOr<v1::Token> Tokens::Join(const Caller& joiner, const v1::JoinRequest& request) {
  RETURN_IF_ERROR(CheckPlain("an agent's name", request.name()));
  const std::string& sha256 = request.secret_sha256();
  if (request.instance_id().empty() || !IsSha256(sha256)) {
    return absl::InvalidArgumentError("joining needs an instance id and the hash of a secret");
  }
  v1::Token token;
  token.set_name(TokenNameOfAgent(request.name()));
  token.set_role(v1::TOKEN_ROLE_AGENT);
  token.set_pool(joiner.pool);
  token.set_creator(joiner.name);
  RETURN_IF_ERROR(CommitAddition(sha256, [&](LoopContext& ctx) -> absl::Status {
    ASSIGN_OR_RETURN(const auto same, FindTokenByHash(ctx.database, sha256));
    if (!same) {
      RETURN_IF_ERROR(
          CheckNameIsFree(ctx.database, request.name(), request.instance_id(), joiner.pool));
      return SaveToken(ctx, sha256, token);
    }
    if (same->token.name() != token.name())
      return absl::InvalidArgumentError("the secret is not new");
    token = same->token;
    return absl::OkStatus();
  }));
  return token;
}

absl::Status Tokens::RemoveAgent(const std::string& agent) {
  return CommitRemoval([&](LoopContext& ctx) -> absl::StatusOr<int64_t> {
    ASSIGN_OR_RETURN(const auto found, FindTokenByName(ctx.database, TokenNameOfAgent(agent)));
    const int64_t id = found ? found->id : 0;
    absl::Status removed = ctx.scheduler.RemoveAgent(agent, ctx.now);
    // An agent that joined but never attached is unknown to the scheduler, and only its token has
    // to be deleted.
    if (!removed.ok() && !(absl::IsNotFound(removed) && id != 0)) return removed;
    return id;
  });
}

}  // namespace buildml::server
