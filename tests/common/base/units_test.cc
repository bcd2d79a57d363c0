#include "common/base/units.h"

#include "tests/support/testing.h"

namespace buildml {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

TEST_CASE("every usual spelling of a size means the same") {
  for (const char* text : {"64G", "64GB", "64Gi", "64GiB", "64 gib", "65536M", "0.0625T"}) {
    CHECK(Ok(ParseBytes(text)) == GiB(64));
  }
  CHECK(FormatBytes(MiB(1536)) == "1.5 GiB");
  CHECK(FormatBytes(Bytes(12)) == "12 B");
}

TEST_CASE("a size needs a known unit and a sane number") {
  for (const char* text : {"", "64", "G", "-1G", "1X", "1G2", "1.2.3G", "1,5G", "1kmb"}) {
    CHECK_THAT(ErrorOf(ParseBytes(text)), Has("is not a size"));
  }
  CHECK_THAT(ErrorOf(ParseBytes("99999999999P")), Has("too large"));
}

TEST_CASE("durations add up their parts") {
  for (const char* text : {"90m", "1h30m", "1.5h", "1h 30min", "5400s", "90 minutes"}) {
    CHECK(Ok(ParseDuration(text)) == absl::Minutes(90));
  }
  for (const char* text : {"", "90", "1h30", "-5m", "soon"}) {
    CHECK_THAT(ErrorOf(ParseDuration(text)), Has("is not a duration"));
  }
  CHECK(HumanDuration(absl::Seconds(5401)) == "1h30m");
  CHECK(HumanDuration(absl::Milliseconds(250)) == "250ms");
}

TEST_CASE("CPUs may be fractions, and architectures have aliases") {
  CHECK(Ok(ParseMillicpus("0.5")) == 500);
  CHECK(FormatMillicpus(16000) == "16");
  CHECK_FALSE(ParseMillicpus("0").ok());
  CHECK(Ok(ParseArch("ARM64")) == "aarch64");
  CHECK_FALSE(ParseArch("vax").ok());
}

}  // namespace
}  // namespace buildml
