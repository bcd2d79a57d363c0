// Plays seeds of the fault simulation.

#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <iostream>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tests/faults/simulation.h"

namespace {

constexpr int kMostFailures = 10;

// Made beforehand, because a signal handler can do little.
std::string last_words;

void SayLastWords(int) {
  if (write(STDOUT_FILENO, last_words.data(), last_words.size()) < 0) _exit(1);
}

}  // namespace

int main(int argc, char** argv) {
  uint64_t first = 0;
  uint64_t count = 1;
  if (argc < 2 || argc > 3 || !absl::SimpleAtoi(argv[1], &first) ||
      (argc == 3 && !absl::SimpleAtoi(argv[2], &count))) {
    std::cerr << "usage: buildml-faults SEED          tell what happens with one seed\n"
                 "       buildml-faults FIRST COUNT   play many, and list those that fail\n";
    return 2;
  }
  std::cout << std::unitbuf;
  std::signal(SIGABRT, SayLastWords);
  int failures = 0;
  uint64_t played = 0;
  for (; played < count && failures < kMostFailures; ++played) {
    const uint64_t seed = first + played;
    last_words = absl::StrCat("seed ", seed, ": a check in the code failed\n");
    const std::string violation = buildml::faults::Simulate(seed, argc == 2 ? &std::cout : nullptr);
    if (violation.empty()) continue;
    std::cout << "seed " << seed << ": " << violation << "\n";
    ++failures;
  }
  std::cout << played << " played, " << failures << " failed\n";
  return failures == 0 ? 0 : 1;
}
