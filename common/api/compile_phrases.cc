#include "common/api/compile_phrases.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace buildml {

int64_t CallCount(const v1::CompileUse& use) {
  return int64_t{use.hits()} + use.misses() + use.uncached() + use.failed() + use.mismatches();
}

std::string VerdictsPhrase(const v1::CompileUse& use) {
  if (CallCount(use) == 0) return "no compiler calls";
  std::string text = Count(use.hits(), "hit");
  if (use.hits() > 0 && use.misses() >= 0) {
    // The share is rounded down, so that 100% means that nothing missed.
    absl::StrAppend(&text, " (", int64_t{use.hits()} * 100 / (int64_t{use.hits()} + use.misses()),
                    "%)");
  }
  absl::StrAppend(&text, ", ", use.misses(), use.misses() == 1 ? " miss" : " misses");
  if (use.uncached() > 0) absl::StrAppend(&text, ", ", use.uncached(), " uncached");
  if (use.failed() > 0) absl::StrAppend(&text, ", ", use.failed(), " failed");
  if (use.mismatches() > 0) absl::StrAppend(&text, ", ", use.mismatches(), " mismatched");
  return text;
}

std::string CompilePhrase(const v1::CompileUse& use) {
  std::string text = VerdictsPhrase(use);
  if (CallCount(use) != 0) {
    absl::StrAppend(&text, "; compiled for ", HumanDuration(FromProto(use.compile_time())),
                    ", saved ", HumanDuration(FromProto(use.saved_time())));
  }
  if (const int64_t actions = int64_t{use.bazel_hits()} + use.bazel_misses(); actions > 0) {
    absl::StrAppend(&text, "; ", use.bazel_hits(), " of ", Count(actions, "Bazel action"),
                    " cached");
  }
  return text;
}

std::string HelperPhrase(const v1::Attempt& helper) {
  if (!helper.has_outcome()) return "running";
  const v1::Outcome& outcome = helper.outcome();
  std::vector<std::string> parts;
  if (outcome.has_compile()) {
    parts.push_back(absl::StrCat("compiled ", Count(outcome.compile().misses(), "unit"), " in ",
                                 HumanDuration(FromProto(outcome.compile().compile_time()))));
  }
  if (!Succeeded(outcome)) {
    const std::string& message = outcome.message();
    parts.push_back(absl::StrCat(outcome.failure() == v1::FAILURE_KIND_CANCELLED
                                     ? "stopped"
                                     : "failed (" + EnumWord(outcome.failure()) + ")",
                                 message.empty() ? "" : ": ",
                                 message.substr(0, message.find('\n'))));
  }
  return parts.empty() ? "ended" : absl::StrJoin(parts, "; ");
}

}  // namespace buildml
