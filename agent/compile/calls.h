// Reading and summing the launchers' records of an attempt's compiler calls.

#ifndef AGENT_COMPILE_CALLS_H_
#define AGENT_COMPILE_CALLS_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "agent/state/attempt_folder.h"
#include "buildml/v1/compile.pb.h"
#include "buildml/v1/work.pb.h"

namespace buildml::agent {

// Hides the secrets in a text.
using MaskText = std::function<std::string(absl::string_view)>;

struct CompileCalls {
  // The calls, with their text masked and their numbers in range. A huge build has only its first.
  v1::CompileProfile profile;
  v1::CompileUse use;
  // The first few units that failed verification.
  std::vector<std::string> mismatched_units;
  // The kills for memory after which a call went on to succeed.
  int64_t recovered_kills = 0;
};

// Parses the bytes of the file of calls, which may be anything. A damaged record is skipped.
CompileCalls ParseCompileCalls(absl::string_view bytes, const MaskText& mask);
// Reads an attempt's calls. There are none if the file is missing or is not a regular file.
CompileCalls ReadCompileCalls(const AttemptFolder& folder, const MaskText& mask);

// How many of the kernel's kills for memory did the job no harm, since the compiler was run again.
int64_t RecoveredMemoryKills(const AttemptFolder& folder);

// A line for the log, such as "compiler cache: 120 hits, 3 misses, 1 uncached; saved 41m".
std::string DescribeCompileUse(const v1::CompileUse& use);

// Puts the sums in `outcome`, and fails it if verification found a difference.
void AddToOutcome(const CompileCalls& calls, v1::Outcome& outcome);

}  // namespace buildml::agent

#endif  // AGENT_COMPILE_CALLS_H_
