#include "server/api/metrics/labels.h"

#include "absl/strings/str_cat.h"
#include "server/api/health/gauges.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Has;

TEST_CASE("labels past their budget are counted together") {
  LabelBudget budget(2);
  const auto admit = [&budget](const std::string& job) {
    return budget.Admit({{"job", job}})["job"];
  };
  CHECK(admit("a") == "a");
  CHECK(admit(std::string(5000, 'b')).size() == 200);
  CHECK(admit("c") == "other");
  CHECK(admit("a") == "a");
}

TEST_CASE("a large fleet has a bounded number of series, and its sick hosts are among them") {
  FleetSample sample;
  for (int number = 0; number < 3000; ++number) {
    v1::Agent& agent = sample.agents.emplace_back();
    agent.set_name(absl::StrCat("host-", number));
    agent.set_state(number == 2999 ? v1::AGENT_STATE_UNHEALTHY : v1::AGENT_STATE_READY);
    agent.mutable_host()->set_arch(absl::StrCat("\"} 1\n", number));
  }
  Gauges gauges;
  AddFleetGauges(sample, {}, absl::UnixEpoch(), gauges);
  const std::string text = gauges.Render();
  CHECK(std::count(text.begin(), text.end(), '\n') < 1200);
  CHECK_THAT(text, Has(R"(buildml_agent_state{agent="host-2999",state="unhealthy"} 1)"));
  CHECK_THAT(text, Has(R"(buildml_agents{state="ready"} 2999)"));
  CHECK_THAT(text, Has(R"(arch="\"} 1\\)"));
}

}  // namespace
}  // namespace buildml::server
