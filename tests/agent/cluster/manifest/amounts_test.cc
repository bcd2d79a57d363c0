#include "agent/cluster/manifest/amounts.h"

#include "tests/agent/cluster/manifest/pool.h"

namespace buildml::agent {
namespace {

TEST_CASE("quantities are read as Kubernetes reads them") {
  const std::map<std::string, int64_t> amounts = {{"0", 0},
                                                  {"129M", 129'000'000},
                                                  {"123Mi", 128'974'848},
                                                  {"129e6", 129'000'000},
                                                  {"128974848000m", 128'974'848},
                                                  {"1.5Gi", 3LL << 29},
                                                  {"+1k", 1000},
                                                  {".5Ki", 512},
                                                  {"5.", 5},
                                                  {"400m", 1},
                                                  {"1E", 1'000'000'000'000'000'000},
                                                  {"1E3", 1000},
                                                  {"12e-1", 2},
                                                  {"99999999999999999999999Ei", kLargestAmount},
                                                  {"1.00000000000000000001", 2}};
  for (const auto& [text, amount] : amounts) {
    CAPTURE(text);
    CHECK(ParseQuantity(text) == amount);
  }
  CHECK(ParseQuantity("0.1", 1000) == 100);
  CHECK(ParseQuantity("1500000n", 1000) == 2);
  for (const char* text : {"", ".", "Gi", "-1", "1GB", "1K", "1 Gi", "1.2.3", "1e", "1e999"}) {
    CAPTURE(text);
    CHECK_FALSE(ParseQuantity(text));
  }
}

TEST_CASE("amounts are written in units that people read") {
  const Amounts amounts = {
      {"cpu", 1500}, {"memory", 3LL << 29}, {"ephemeral-storage", 1001}, {"a/b", 2048}};
  const Json written = WriteAmounts(amounts);
  CHECK(
      written ==
      Json{{"cpu", "1500m"}, {"memory", "1536Mi"}, {"ephemeral-storage", "1001"}, {"a/b", "2048"}});
  CHECK(ReadAmounts(written) == amounts);
}

}  // namespace
}  // namespace buildml::agent
