#include "server/failover/fence.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/base/containment.h"
#include "common/base/subprocess.h"
#include "tests/support/testing.h"

namespace buildml::server::failover {
namespace {

using testing::Ok;

TEST_CASE("the fence ends a stopped process, and with it the children of its children") {
  Pipe output = Ok(Pipe::Create());
  const pid_t server = fork();
  if (server == 0) {
    const auto child =
        Process::Start({.argv = {"sh", "-c", "sleep 600 & wait"}}, {.out = output.write.get()});
    const auto tether = Tether::Tie(child->pid());
    const auto fence = Fence::Create();
    (*fence)->Set(BootNow() + absl::Milliseconds(100));
    while (true) raise(SIGSTOP);
  }
  output.write.Close();
  int status = 0;
  REQUIRE(waitpid(server, &status, 0) == server);
  CHECK(WTERMSIG(status) == SIGKILL);
  // The pipe ends when the last process that could write to it has.
  char byte = 0;
  CHECK(read(output.read.get(), &byte, 1) == 0);
}

TEST_CASE("a tether that goes leaves its process alone") {
  Pipe input = Ok(Pipe::Create());
  Process child = Ok(Process::Start({.argv = {"cat"}}, {.in = input.read.get()}));
  Ok(Tether::Tie(child.pid()));
  input.write.Close();
  CHECK(child.Wait() == 0);
}

}  // namespace
}  // namespace buildml::server::failover
