#include "agent/os/shell_process.h"

#include <poll.h>

#include "absl/strings/match.h"
#include "agent/os/files.h"
#include "agent/os/interrupt.h"
#include "agent/os/pipes.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

v1::WindowSize Window(int rows, int columns) {
  v1::WindowSize window;
  window.set_rows(rows);
  window.set_columns(columns);
  return window;
}

void AwaitOutput(const ShellProcess& shell, absl::string_view wanted) {
  constexpr int kPatienceMs = 60'000;
  for (std::string seen; !absl::StrContains(seen, wanted); seen += ReadReady(shell.output())) {
    pollfd output = {shell.output(), POLLIN, 0};
    INFO(seen);
    REQUIRE(poll(&output, 1, kPatienceMs) == 1);
  }
}

TEST_CASE("a process that began to listen too late hears of a resize when it is repeated") {
  const char* const script =
      "echo deaf; read go; trap 'stty size' WINCH; echo listening; while :; do sleep 0.05; done";
  absl::StatusOr<ShellProcess> shell =
      ShellProcess::Start({.argv = {"sh", "-c", script}}, Window(30, 90));
  REQUIRE(shell.ok());
  AwaitOutput(*shell, "deaf");
  shell->Resize(Window(40, 120));
  const Interrupt never;
  shell->Feed("\n", never.fd());
  AwaitOutput(*shell, "listening");
  shell->RepeatResize();
  AwaitOutput(*shell, "40 120");
}

}  // namespace
}  // namespace buildml::agent
