#include <random>

#include "client/terminal/log_filter.h"
#include "client/terminal/progress.h"
#include "client/terminal/table.h"
#include "common/base/text.h"
#include "tests/support/testing.h"

namespace buildml::client {
namespace {

using testing::Has;

std::string Filtered(absl::string_view bytes, bool keep_colors = true) {
  LogFilter filter(keep_colors);
  const std::string most = filter.Feed(bytes);
  return most + filter.Finish();
}

TEST_CASE("a log keeps its text, colours and carriage returns on a terminal") {
  CHECK(Filtered("a\tb\r50%\r\nnaïve ✓\n") == "a\tb\r50%\r\nnaïve ✓\n");
  CHECK(Filtered("\x1b[1;31merror") == "\x1b[1;31merror\x1b[0m");
  CHECK(Filtered("\x1b[1;31merror", false) == "error");
}

TEST_CASE("a log cannot steer a terminal") {
  CHECK(Filtered("a\x1b[2J\x1b[?25l\x1b[>4;2m\x1b(0\x1b"
                 "c\b\a\x0e"
                 "b") == "ab");
  CHECK(Filtered("a\x1b]0;title\ab\x1b]52;c;eA==\x1b\\c") == "abc");
  CHECK(Filtered("\x1b]never ends\nnext") == "\nnext");
  CHECK(Filtered("\xc2\x9b|\xff|\xe2\x9c") == "\\xc2\\x9b|\\xff|\\xe2\\x9c");
}

TEST_CASE("filtering gives printable text wherever the stream is cut") {
  const std::string alphabet = "\x1b\x1b[[]0;m?a\n\a\\\xc3\xa9\xe2\x9c\x93\x9b";
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    LogFilter filter(false);
    std::string bytes;
    std::string piecewise;
    for (int i = 0; i < 30; ++i) {
      bytes += alphabet[random() % alphabet.size()];
      piecewise += filter.Feed(bytes.substr(i));
    }
    piecewise += filter.Finish();
    REQUIRE(piecewise == Filtered(bytes, false));
    REQUIRE(piecewise == PrintableLines(piecewise));
  }
}

TEST_CASE("a table aligns by characters, and escapes what it is given") {
  Table table({"A", "B", "C"});
  table.Add({{"né"}, {""}, {"x\x1b"}});
  table.Add({{"long"}, {"y", Style::kRed}, {""}});
  CHECK(table.Text({}) == "A     B  C\nné       x\\x1b\nlong  y\n");
  CHECK_THAT(table.Text({.color = true}), Has("long  \x1b[31my\x1b[0m\n"));
}

TEST_CASE("a narrow table cuts its last column, then the middle of its widest") {
  Table table;
  table.Add({{"build[python=3.10,target=cu128]"}, {"ok"}, {std::string(40, 'r')}});
  CHECK(table.Lines({.columns = 67})[0] ==
        "build[python=3.10,target=cu128]  ok  " + std::string(29, 'r') + "…");
  CHECK(table.Lines({.columns = 48})[0] ==
        "build[…,target=cu128]  ok  " + std::string(20, 'r') + "…");
  CHECK(table.Lines({.columns = 1})[0].empty());
}

TEST_CASE("a progress line gives the share done and the rate") {
  CHECK(ProgressLine({"x.whl", MiB(8), MiB(2), absl::Seconds(1)}, 80) ==
        "x.whl  [#####---------------]  25%  2 MiB of 8 MiB  2 MiB/s");
  CHECK_THAT(ProgressLine({"empty", Bytes(0), Bytes(0), {}}, 80), Has("100%"));
  CHECK_THAT(ProgressLine({"tree", std::nullopt, KiB(3), absl::Milliseconds(200)}, 80),
             Has("[--####--------------]  3 KiB"));
}

}  // namespace
}  // namespace buildml::client
