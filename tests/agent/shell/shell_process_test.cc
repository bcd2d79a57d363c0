#include "agent/shell/shell_process.h"

#include <poll.h>

#include "absl/strings/match.h"
#include "agent/state/files.h"
#include "agent/state/interrupt.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

v1::WindowSize Window(int rows, int columns) {
  v1::WindowSize window;
  window.set_rows(rows);
  window.set_columns(columns);
  return window;
}

void AwaitOutput(const Visitor& visitor, absl::string_view wanted) {
  constexpr int kPatienceMs = 60'000;
  for (std::string seen; !absl::StrContains(seen, wanted); seen += ReadReady(visitor.output())) {
    pollfd output = {visitor.output(), POLLIN, 0};
    INFO(seen);
    REQUIRE(poll(&output, 1, kPatienceMs) == 1);
  }
}

TEST_CASE("a process that began to listen too late hears of a resize when it is repeated") {
  const char* const script =
      "echo deaf; read go; trap 'stty size' WINCH; echo listening; while :; do sleep 0.05; done";
  absl::StatusOr<Visitor> visitor = Visitor::Start({.argv = {"sh", "-c", script}}, Window(30, 90));
  REQUIRE(visitor.ok());
  AwaitOutput(*visitor, "deaf");
  visitor->Resize(Window(40, 120));
  const Interrupt never;
  visitor->Feed("\n", never.fd());
  AwaitOutput(*visitor, "listening");
  visitor->RepeatResize();
  AwaitOutput(*visitor, "40 120");
}

}  // namespace
}  // namespace buildml::agent
