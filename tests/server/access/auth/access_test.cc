#include "server/access/auth/access.h"

#include <future>

#include "absl/strings/escaping.h"
#include "common/api/times.h"
#include "common/base/digest.h"
#include "common/rpc/connection.h"
#include "server/access/auth/audit_log.h"
#include "server/access/auth/pod_tokens.h"
#include "server/access/auth/routes.h"
#include "server/access/auth/tls.h"
#include "server/access/auth/tokens.h"
#include "server/access/auth/visibility.h"
#include "server/access/policy/vault.h"
#include "server/storage/db/migrate.h"
#include "server/storage/db/repos.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using testing::PutFile;

struct Rig {
  Rig() {
    Ok(loop->Start({}));
    Reopen();
    v1::Repo repo;
    repo.set_name("demo");
    Ok(loop->Call([&](LoopContext& ctx) { return SaveRepo(ctx.database, repo); }));
  }

  void Reopen() { access = Ok(Access::Open(folder.path(), vault, *readers, *loop)); }
  std::string InFile(const char* name) const {
    return Ok(rpc::ReadTokenFile(folder.path() / name));
  }
  absl::StatusOr<Caller> Holder(const std::string& secret) const {
    return access->Authenticate("Bearer " + secret);
  }
  absl::StatusOr<std::string> Create(const v1::CreateTokenRequest& request) const {
    ASSIGN_OR_RETURN(const auto made, access->tokens().Create(Caller(), request));
    return made.secret();
  }
  absl::Status Join(const std::string& name, const std::string& instance,
                    const std::string& secret) const {
    v1::JoinRequest request;
    request.set_name(name);
    request.set_instance_id(instance);
    request.set_secret_sha256(Sha256Hex(secret));
    return access->tokens().Join(Ok(Holder(InFile("agent.token"))), request).status();
  }

  TempDir folder = Ok(TempDir::Create());
  Vault vault = Ok(Vault::Open(folder.path() / "secrets.key"));
  std::unique_ptr<Loop> loop =
      std::make_unique<Loop>(SchedulerSettings(), Ok(OpenMigrated(folder.path(), Migrations())));
  std::unique_ptr<Readers> readers = std::make_unique<Readers>(folder.path() / "buildml.db");
  std::unique_ptr<Access> access;
};

v1::CreateTokenRequest Asking(const std::string& name, v1::TokenRole role,
                              const std::string& repository = "", const std::string& pool = "") {
  v1::CreateTokenRequest request;
  request.mutable_token()->set_name(name);
  request.mutable_token()->set_role(role);
  request.mutable_token()->set_pool(pool);
  if (!repository.empty()) request.mutable_token()->add_repositories(repository);
  return request;
}

TEST_CASE("a token comes as Bearer or as a Basic password") {
  const Rig rig;
  const std::string token = rig.InFile("admin.token");
  const auto basic = [](const std::string& login) { return "Basic " + absl::Base64Escape(login); };
  for (const std::string& header :
       {"bearer " + token, basic("__token__:" + token), basic("__token__:" + token + "\r")}) {
    CHECK(Ok(rig.access->Authenticate(header)).is_admin());
  }
  for (const std::string& header : std::vector<std::string>{
           "", "Bearer", "Bearer ", token, "Bearer " + token.substr(1), "Basic !", basic(token),
           basic(token + ":"), "Bearer " + Sha256Hex(token)}) {
    CHECK(absl::IsUnauthenticated(rig.access->Authenticate(header).status()));
  }
}

TEST_CASE("the token files decide what the first two tokens are") {
  Rig rig;
  const std::string first = rig.InFile("admin.token");
  PutFile(rig.folder.path() / "admin.token", "the-token-of-the-admin\r\n");
  rig.Reopen();
  CHECK(Ok(rig.Holder("the-token-of-the-admin")).is_admin());
  CHECK(!rig.Holder(first).ok());

  Ok(rig.access->tokens().Revoke("admin"));
  rig.Reopen();
  CHECK(!rig.Holder("the-token-of-the-admin").ok());
  CHECK(Ok(rig.Holder(rig.InFile("admin.token"))).is_admin());

  PutFile(rig.folder.path() / "admin.token", "short\n");
  CHECK_THAT(ErrorOf(Access::Open(rig.folder.path(), rig.vault, *rig.readers, *rig.loop)),
             Has("fewer than 16"));
  PutFile(rig.folder.path() / "admin.token", rig.InFile("agent.token"));
  CHECK_THAT(ErrorOf(Access::Open(rig.folder.path(), rig.vault, *rig.readers, *rig.loop)),
             Has("are the same"));
}

TEST_CASE("a token that would not mean what it says is refused") {
  const Rig rig;
  const auto refusal = [&rig](const auto& request) { return ErrorOf(rig.Create(request)); };
  CHECK_THAT(refusal(Asking("agent/one", v1::TOKEN_ROLE_READ)), Has("name takes"));
  CHECK_THAT(refusal(Asking("agent", v1::TOKEN_ROLE_JOIN)), Has("is kept for"));
  CHECK_THAT(refusal(Asking("t", v1::TOKEN_ROLE_AGENT)), Has("role is"));
  CHECK_THAT(refusal(Asking("t", v1::TOKEN_ROLE_UNSPECIFIED)), Has("role is"));
  CHECK_THAT(refusal(Asking("t", v1::TOKEN_ROLE_ADMIN, "demo")),
             Has("only release, submit, read and upload"));
  CHECK_THAT(refusal(Asking("t", v1::TOKEN_ROLE_READ, "demi")), Has("did you mean \"demo\""));
  CHECK_THAT(refusal(Asking("t", v1::TOKEN_ROLE_READ, "", "pool")), Has("only a join token"));
  CHECK_THAT(refusal(Asking("t", v1::TOKEN_ROLE_JOIN, "", "a b")), Has("pool's name"));
  v1::CreateTokenRequest uploader = Asking("t", v1::TOKEN_ROLE_UPLOAD);
  CHECK_THAT(refusal(uploader), Has("needs an index"));
  uploader.mutable_token()->add_indexes("absent");
  CHECK_THAT(refusal(uploader), Has("no index named"));
  uploader.mutable_token()->set_role(v1::TOKEN_ROLE_READ);
  CHECK_THAT(refusal(uploader), Has("only an upload token"));
  v1::CreateTokenRequest request = Asking("t", v1::TOKEN_ROLE_READ);
  Ok(rig.Create(request));
  CHECK_THAT(refusal(request), Has("revoke it first"));
  *request.mutable_lifetime() = ToProto(absl::ZeroDuration());
  CHECK_THAT(refusal(request), Has("lifetime"));
}

TEST_CASE("a new token with a revoked one's name does not revive its callers") {
  const Rig rig;
  const Caller old = Ok(rig.Holder(Ok(rig.Create(Asking("t", v1::TOKEN_ROLE_READ)))));
  Ok(rig.access->tokens().Revoke("t"));
  Ok(rig.Create(Asking("t", v1::TOKEN_ROLE_READ)));
  CHECK_THAT(ErrorOf(rig.access->CheckStillValid(old)), Has("revoked"));
}

TEST_CASE("tokens are the same after a restart, and checking them needs no database") {
  const Rig rig;
  const std::string kept = Ok(rig.Create(Asking("kept", v1::TOKEN_ROLE_READ, "demo")));
  const std::string revoked = Ok(rig.Create(Asking("revoked", v1::TOKEN_ROLE_READ)));
  Ok(rig.access->tokens().Revoke("revoked"));
  Readers unreadable(rig.folder.path() / "missing" / "buildml.db");
  const auto access = Ok(Access::Open(rig.folder.path(), rig.vault, unreadable, *rig.loop));
  const Caller caller = Ok(access->Authenticate("Bearer " + kept));
  CHECK(caller.repositories == std::vector<std::string>{"demo"});
  Ok(access->CheckStillValid(caller));
  CHECK_THAT(ErrorOf(access->Authenticate("Bearer " + revoked)), Has("revoked"));
}

TEST_CASE("a change of tokens that is not committed has no effect") {
  const Rig rig;
  const std::string kept = Ok(rig.Create(Asking("kept", v1::TOKEN_ROLE_READ)));
  // A deferred foreign key lets each change succeed, and then fails its commit.
  for (const char* sql :
       {"CREATE TEMP TABLE parent (id INTEGER PRIMARY KEY)",
        "CREATE TEMP TABLE child (id REFERENCES parent DEFERRABLE INITIALLY DEFERRED)",
        "CREATE TEMP TRIGGER added AFTER INSERT ON tokens BEGIN INSERT INTO child VALUES (1); END",
        "CREATE TEMP TRIGGER gone AFTER DELETE ON tokens BEGIN INSERT INTO child VALUES (1); "
        "END"}) {
    Ok(rig.loop->Call([&](LoopContext& ctx) { return ctx.database.Execute(sql); }));
  }
  CHECK(!rig.access->tokens().Revoke("kept").ok());
  Ok(rig.Holder(kept));
  CHECK(!rig.Join("one", "instance", "secret").ok());
  CHECK(!rig.Holder("secret").ok());
}

TEST_CASE("a download ends with its token") {
  const Rig rig;
  const Caller caller = Ok(rig.Holder(Ok(rig.Create(Asking("t", v1::TOKEN_ROLE_READ)))));
  const BodyReader read = WhileTokenLasts(*rig.access, caller, [](int64_t offset, size_t most) {
    return std::string("abcdef").substr(offset, most);
  });
  CHECK(Ok(read(1, 2)) == "bc");
  Ok(rig.access->tokens().Revoke("t"));
  CHECK_THAT(ErrorOf(read(3, 2)), Has("revoked"));
}

TEST_CASE("joining can be repeated, and takes no other agent's name") {
  const Rig rig;
  Ok(rig.Join("one", "instance", "secret"));
  Ok(rig.Join("one", "instance", "secret"));
  CHECK(Ok(rig.Holder("secret")).agent == "one");
  CHECK(absl::IsAlreadyExists(rig.Join("one", "instance", "another secret")));
  CHECK_THAT(ErrorOf(rig.Join("two", "instance", rig.InFile("admin.token"))), Has("not new"));
  CHECK_THAT(ErrorOf(rig.Join("../two", "instance", "new")), Has("name takes"));

  Ok(rig.access->tokens().RemoveAgent("one"));
  CHECK(!rig.Holder("secret").ok());
  CHECK(absl::IsNotFound(rig.access->tokens().RemoveAgent("one")));

  records::AgentRecord earlier;
  earlier.set_instance_id("its own");
  Ok(rig.loop->Call([&](LoopContext& ctx) {
    return ctx.database.Execute("INSERT INTO agents (name, record) VALUES ('old', ?)",
                                {Blob{earlier.SerializeAsString()}});
  }));
  CHECK(absl::IsAlreadyExists(rig.Join("old", "another", "new")));
  const Caller forks =
      Ok(rig.Holder(Ok(rig.Create(Asking("f", v1::TOKEN_ROLE_JOIN, "", "forks")))));
  v1::JoinRequest move;
  move.set_name("old");
  move.set_instance_id("its own");
  move.set_secret_sha256(Sha256Hex("new"));
  CHECK_THAT(ErrorOf(rig.access->tokens().Join(forks, move)), Has("is in the pool default"));
  Ok(rig.Join("old", "its own", "new"));
}

TEST_CASE("a Pod's token names one attempt, outlasts a restart and ends with its controller's") {
  Rig rig;
  Ok(rig.Join("k8s", "instance", "secret"));
  const std::string credential =
      rig.access->pod_tokens().CredentialFor(Ok(rig.Holder("secret")), 7, "attempt");
  const std::string token = credential + "." + std::string(16, 'a');
  const auto holder = [&rig](const std::string& secret) {
    return rig.access->AuthenticateRpc("Bearer " + secret);
  };
  rig.Reopen();
  const Caller pod = Ok(holder(token));
  CHECK(pod.role == Role::kPod);
  CHECK(pod.agent == "k8s");
  CHECK(pod.pool == "default");
  CHECK(pod.pod.execution_id == 7);
  CHECK(pod.pod.attempt_id == "attempt");
  CHECK_FALSE(rig.Holder(token).ok());

  const Caller copy = Ok(holder(credential + "." + std::string(128, 'b')));
  CHECK(copy.token != pod.token);
  CHECK(copy.pod.instance != pod.pod.instance);
  CHECK(CredentialIdOf(copy.pod) == CredentialIdOf(pod.pod));

  const std::string other =
      rig.access->pod_tokens().CredentialFor(Ok(rig.Holder("secret")), 8, "another");
  const std::string mixed = other.substr(0, other.find('.')) + token.substr(token.find('.'));
  for (const std::string& wrong :
       {credential, credential + ".", credential + "." + std::string(15, 'a'),
        credential + "." + std::string(129, 'a'), token + ".a", mixed, std::string("bmlp_"),
        std::string("bmlp_..")}) {
    CHECK(absl::IsUnauthenticated(holder(wrong).status()));
  }

  std::promise<absl::Status> ended;
  const auto watch =
      rig.access->tokens().watch().Add(pod, [&](const absl::Status& why) { ended.set_value(why); });
  Ok(rig.access->CheckStillValid(pod));
  Ok(rig.access->tokens().Revoke("agent/k8s"));
  CHECK_THAT(ErrorOf(ended.get_future().get()), Has("revoked"));
  CHECK_THAT(ErrorOf(rig.access->CheckStillValid(pod)), Has("revoked"));
  Ok(rig.Join("k8s", "instance", "secret"));
  CHECK_THAT(ErrorOf(holder(token)), Has("revoked"));
}

TEST_CASE("a watch ends for its own token only") {
  TokenWatch watch;
  std::promise<absl::Status> revoked, expired;
  const auto one =
      watch.Add({.token = TokenId{1}}, [&](const absl::Status& why) { revoked.set_value(why); });
  const auto two = watch.Add({.token = TokenId{2}, .expiry = absl::Now() + absl::Milliseconds(20)},
                             [&](const absl::Status& why) { expired.set_value(why); });
  watch.OnRevoked(TokenId{1});
  CHECK_THAT(ErrorOf(revoked.get_future().get()), Has("revoked"));
  CHECK_THAT(ErrorOf(expired.get_future().get()), Has("expired"));
}

TEST_CASE("metrics need a token that sees everything") {
  const Rig rig;
  const auto status = [&rig](const std::string& token) {
    const HttpRequest request = {.headers = {{"authorization", "Bearer " + token}}};
    return ScreenMonitoring(*rig.access, request).value_or(HttpReply()).status;
  };
  CHECK(status("") == 401);
  CHECK(status(rig.InFile("agent.token")) == 403);
  CHECK(status(Ok(rig.Create(Asking("some", v1::TOKEN_ROLE_READ, "demo")))) == 403);
  CHECK(status(Ok(rig.Create(Asking("all", v1::TOKEN_ROLE_READ)))) == 200);
}

TEST_CASE("the audit log has only the fields named, and no login from a URL") {
  v1::AddRepoRequest request;
  request.set_replace(true);
  request.mutable_repo()->set_name("a@b");
  request.mutable_repo()->set_url("https://bot:p\"a/s@s@host.invalid/x");
  CHECK(AuditDetail(request, {}) == "{}");
  CHECK(AuditDetail(request, {"repo"}) ==
        R"({"repo":{"name":"a@b","url":"https://***@host.invalid/x"}})");
}

TEST_CASE("an act is in the audit log before it has ended") {
  const Rig rig;
  AuditLog& log = rig.access->audit_log();
  v1::AuditEntry entry;
  entry.set_detail(std::string(10000, 'x'));
  const AuditLog::Finish finish = log.Begin(entry);
  CHECK(Ok(log.List({}, 10, 10)).at(0).outcome().empty());
  finish(absl::StatusCode::kNotFound);
  entry = Ok(log.List({}, 10, 10)).at(0);
  CHECK(entry.outcome() == "NOT_FOUND");
  CHECK(entry.detail().size() == 4096);
}

TEST_CASE("a certificate is made once, and only where it is needed") {
  const TempDir folder = Ok(TempDir::Create());
  CHECK(Ok(OpenCertificate({}, folder.path(), "::1")).chain.empty());
  const std::string pin = Ok(OpenCertificate({}, folder.path(), "::")).pin;
  CHECK(Ok(OpenCertificate({.on_loopback = true}, folder.path(), "::1")).pin == pin);
  CHECK(Ok(rpc::ServerAddress::Parse("localhost:1@" + pin)).pin == pin);
  PutFile(folder.path() / "tls.key", "damaged");
  CHECK_THAT(ErrorOf(OpenCertificate({}, folder.path(), "::")), Has("tls.key holds no PEM key"));
}

TEST_CASE("a pin on the last of several addresses is that of each without one") {
  const std::string own = "sha256:" + std::string(64, 'a');
  const std::string last = "sha256:" + std::string(64, 'b');
  const auto list = Ok(rpc::ServerAddress::ParseList("a:1@" + own + ", localhost:2,c:3@" + last));
  REQUIRE(list.size() == 3);
  CHECK(list[0].pin == own);
  CHECK(list[1].host_port == "localhost:2");
  CHECK(list[1].pin == last);
  CHECK(list[1].tls);
  for (const char* text : {"", "a:1,", "a:1 b:2", "a,b:2"}) {
    CHECK(absl::IsInvalidArgument(rpc::ServerAddress::ParseList(text).status()));
  }
}

TEST_CASE("only a bare loopback address is spoken to in plain text") {
  for (const char* text : {"127.0.0.1:1", "localhost:1", "[::1]:1"}) {
    CHECK(!Ok(rpc::ServerAddress::Parse(text)).tls);
  }
  for (const char* text : {"tls://localhost:1", "localhost.invalid:1", "192.0.2.1:1"}) {
    CHECK(Ok(rpc::ServerAddress::Parse(text)).tls);
  }
  for (const char* text : {"host:1@", "host:1@sha256:12", "user@host:1", "http://host:1", "host"}) {
    CHECK(absl::IsInvalidArgument(rpc::ServerAddress::Parse(text).status()));
  }
}

TEST_CASE("a token for some repositories is not told why a cluster's node is suspended") {
  v1::Agent agent;
  agent.add_node_groups()->add_problems("n0: it is suspended after another repository's job");
  Caller caller = {.role = Role::kRead};
  HideOthersJobs(caller, agent);
  CHECK(agent.node_groups(0).problems_size() == 1);
  caller.repositories = {"mine"};
  HideOthersJobs(caller, agent);
  CHECK(agent.node_groups(0).problems().empty());
}

}  // namespace
}  // namespace buildml::server
