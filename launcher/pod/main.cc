// buildml-pod, through which the agent in a Pod starts scripts and shells in the job's container.
// It is a static program, so it runs in any image.

#include <cstdio>
#include <string>
#include <vector>

#include "launcher/pod/commands.h"

int main(int argc, char** argv) {
  const std::string command = argc > 1 ? argv[1] : "";
  if (command == "start" && argc == 2) return buildml::pod::Start();
  if (command == "enter" && argc == 3) return buildml::pod::Enter(argv[2]);
  if (command == "shell" && argc > 4) return buildml::pod::Shell(argv[2], {argv + 3, argv + argc});
  std::fputs("buildml-pod is started by buildagent-ml, and has no use on its own\n", stderr);
  return 2;
}
