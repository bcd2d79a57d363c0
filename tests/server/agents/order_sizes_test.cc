#include "server/agents/order_sizes.h"

#include "common/api/message_sizes.h"
#include "server/agents/unheard_agents.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Has;

v1::Assignment& AddOrder(v1::AttachResponse& orders, const std::string& id, Bytes script) {
  v1::Assignment& order = *orders.add_start();
  order.set_attempt_id(id);
  order.mutable_spec()->set_script(std::string(script.count(), 'x'));
  return order;
}

TEST_CASE("small orders go in one message") {
  v1::AttachResponse orders;
  AddOrder(orders, "a", KiB(1));
  orders.add_stop("b");
  const FittedOrders fitted = FitOrders(orders);
  REQUIRE(fitted.messages.size() == 1);
  CHECK(fitted.messages[0].SerializeAsString() == orders.SerializeAsString());
}

TEST_CASE("large orders are split, with the welcome first and the stops last") {
  v1::AttachResponse orders;
  orders.mutable_welcome()->set_protocol_version(1);
  for (const char* id : {"a", "b", "c", "d", "e"}) AddOrder(orders, id, MiB(15));
  orders.add_stop("e");
  const FittedOrders fitted = FitOrders(std::move(orders));
  std::string started;
  for (const v1::AttachResponse& message : fitted.messages) {
    CHECK(SizeOf(message) < kLargestMessage);
    CHECK(message.has_welcome() == (&message == &fitted.messages.front()));
    CHECK(message.stop().empty() == (&message != &fitted.messages.back()));
    for (const v1::Assignment& order : message.start()) started += order.attempt_id();
  }
  CHECK(started == "abcde");
  CHECK(fitted.failures.attempts().empty());
}

TEST_CASE("an order that no message can hold fails alone, and its large part is named") {
  v1::AttachResponse orders;
  orders.mutable_welcome();
  AddOrder(orders, "script", kLargestItem);
  (*AddOrder(orders, "secret", KiB(1)).mutable_secrets())["KEY"].resize(kLargestItem.count());
  AddOrder(orders, "small", KiB(1));
  const FittedOrders fitted = FitOrders(std::move(orders));
  REQUIRE(fitted.messages[0].start_size() == 1);
  CHECK(fitted.messages[0].start(0).attempt_id() == "small");
  CHECK(fitted.messages[0].has_welcome());
  REQUIRE(fitted.failures.attempts_size() == 2);
  CHECK(fitted.failures.attempts(0).outcome().failure() == v1::FAILURE_KIND_SETUP);
  CHECK_THAT(fitted.failures.attempts(0).outcome().message(), Has("of that is \"run\""));
  CHECK_THAT(fitted.failures.attempts(1).outcome().message(), Has("of that is its secrets"));
}

v1::Outcome OutcomeWithPaths(Bytes size) {
  v1::Outcome outcome;
  outcome.add_outputs()->set_path(std::string(size.count(), 'p'));
  (*outcome.mutable_values())["version"] = "1";
  return outcome;
}

TEST_CASE("an outcome past its limit becomes a failure without its large part") {
  v1::Outcome within = OutcomeWithPaths(kLargestOutcome - KiB(1));
  FitOutcome(within);
  CHECK(within.outputs_size() == 1);
  CHECK(within.failure() == v1::FAILURE_KIND_UNSPECIFIED);

  v1::Outcome past = OutcomeWithPaths(kLargestOutcome);
  FitOutcome(past);
  CHECK(past.failure() == v1::FAILURE_KIND_OUTPUTS);
  CHECK_THAT(past.message(), Has("of that is the list of its outputs, which is not kept"));
  CHECK(past.outputs().empty());
  CHECK(past.values().size() == 1);

  v1::Outcome failed;
  failed.set_failure(v1::FAILURE_KIND_SCRIPT);
  failed.set_message("exit 1");
  failed.mutable_tests()->add_problems(std::string(kLargestOutcome.count(), 'p'));
  FitOutcome(failed);
  CHECK(failed.failure() == v1::FAILURE_KIND_SCRIPT);
  CHECK_THAT(failed.message(), Has("exit 1; the job's result comes to"));
  CHECK_FALSE(failed.has_tests());
}

TEST_CASE("a job with many large attempts loses the lists of the oldest") {
  v1::Job job;
  job.set_reason(std::string(MiB(1).count(), 'r'));
  *job.mutable_outputs() = OutcomeWithPaths(MiB(15)).outputs();
  for (int i = 0; i < 4; ++i) *job.add_attempts()->mutable_outcome() = OutcomeWithPaths(MiB(15));
  FitJob(job);
  CHECK(SizeOf(job) <= kLargestItem);
  CHECK(job.reason().size() < KiB(33).count());
  CHECK(job.outputs_size() == 1);
  REQUIRE(job.attempts_size() == 4);
  CHECK(job.attempts(1).outcome().outputs().empty());
  CHECK(job.attempts(2).outcome().outputs_size() == 1);
}

TEST_CASE("an agent is told to forget lost attempts once its hellos have failed a few times") {
  UnheardAgents unheard;
  unheard.OnSilentStream("a", "port 1");
  unheard.OnGivenUp("a", "lost");
  for (int stream = 0; stream < UnheardAgents::kSilentStreams; ++stream) {
    CHECK_FALSE(unheard.OrdersFor("a", "port 1"));
    unheard.OnSilentStream("a", "port 1");
    unheard.OnSilentStream("b", "port 1");
  }
  CHECK(unheard.OrdersFor("a", "port 1").value().forget(0) == "lost");
  CHECK_FALSE(unheard.OrdersFor("b", "port 1"));
  CHECK_FALSE(unheard.OrdersFor("a", "port 2"));
  unheard.Clear("a");
  CHECK_FALSE(unheard.OrdersFor("a", "port 1"));
}

TEST_CASE("an agent whose connections break is not told to forget") {
  UnheardAgents unheard;
  unheard.OnGivenUp("a", "lost");
  for (int port = 0; port < 2 * UnheardAgents::kSilentStreams; ++port) {
    unheard.OnSilentStream("a", std::to_string(port));
    CHECK_FALSE(unheard.OrdersFor("a", std::to_string(port)));
  }
}

TEST_CASE("an attempt that its agent is told to forget can still end, but is not taken back") {
  v1::AttachResponse orders;
  orders.add_forget("running");
  orders.add_forget("ended");
  v1::AttachRequest message;
  for (const char* id : {"running", "ended", "other"}) message.add_attempts()->set_attempt_id(id);
  message.mutable_attempts(1)->set_phase(v1::ATTEMPT_PHASE_ENDED);
  DropForgottenAttempts(orders, message);
  REQUIRE(message.attempts_size() == 2);
  CHECK(message.attempts(0).attempt_id() == "ended");
  CHECK(message.attempts(1).attempt_id() == "other");
}

}  // namespace
}  // namespace buildml::server
