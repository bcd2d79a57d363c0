#include "server/agents/order_credentials.h"

#include "common/api/data_folder.h"
#include "server/scheduler/pod_names.h"
#include "server/storage/db/database.h"
#include "server/storage/db/migrate.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Ok;

RegistryRule RuleWithLogin(const std::string& prefix) {
  RegistryRule rule = {.repositories = {"repo"}};
  rule.login.set_prefix(prefix);
  rule.login.set_username("ci");
  rule.login.set_password("password");
  return rule;
}

TEST_CASE("a helper and a controller get no secret, and only the login that pulls the image") {
  const TempDir folder = Ok(TempDir::Create());
  const std::unique_ptr<Database> database = Ok(OpenMigrated(folder.path()));
  const Vault vault = Ok(Vault::Open(folder.path() / kSecretsKeyFile));
  v1::Secret secret;
  secret.set_name("TOKEN");
  secret.set_repository("repo");
  Ok(SaveSecret(*database, Ok(vault.Seal(secret, "value"))));
  Readers readers(folder.path() / kDatabaseFile);

  Orders orders;
  for (const bool helper : {false, true}) {
    v1::Assignment& order = *orders["agent"].add_start();
    order.set_helper(helper);
    v1::JobSpec& spec = *order.mutable_spec();
    spec.set_repository("repo");
    spec.set_scope("protected");
    spec.mutable_compile();
    spec.add_secrets()->set_name("TOKEN");
    spec.mutable_image()->set_pinned_reference("pull.example/base@sha256:" + std::string(64, 'a'));
    spec.mutable_commit_image()->set_repository("push.example/made");
  }
  v1::Assignment in_cluster = orders["agent"].start(0);
  in_cluster.mutable_grant()->mutable_pod();
  in_cluster.mutable_spec()->set_script("make");
  in_cluster.mutable_spec()->add_checkouts();
  for (const std::string& name : {std::string("k8s"), PodStreamName("k8s", "attempt")}) {
    *orders[name].add_start() = in_cluster;
  }
  orders = WithCredentials(orders, readers,
                           {RuleWithLogin("pull.example"), RuleWithLogin("push.example")}, vault,
                           compile::AttemptAccess(readers, vault));

  const v1::Assignment& own = orders["agent"].start(0);
  CHECK(own.secrets().at("TOKEN") == "value");
  CHECK(own.logins_size() == 2);
  const v1::Assignment& helper = orders["agent"].start(1);
  CHECK(helper.secrets().empty());
  REQUIRE(helper.logins_size() == 1);
  CHECK(helper.logins(0).prefix() == "pull.example");
  CHECK_FALSE(helper.cache_token().empty());

  const v1::Assignment& controller = orders["k8s"].start(0);
  CHECK(controller.secrets().empty());
  CHECK(controller.cache_token().empty());
  REQUIRE(controller.logins_size() == 1);
  CHECK(controller.logins(0).prefix() == "pull.example");
  CHECK(controller.spec().script().empty());
  CHECK(controller.spec().checkouts().empty());
  const v1::Assignment& pod = orders[PodStreamName("k8s", "attempt")].start(0);
  CHECK(pod.secrets().at("TOKEN") == "value");
  CHECK(pod.spec().script() == "make");
}

}  // namespace
}  // namespace buildml::server
