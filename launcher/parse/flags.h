// The flags of gcc, clang and nvcc, by what they mean for a cache.

#ifndef LAUNCHER_PARSE_FLAGS_H_
#define LAUNCHER_PARSE_FLAGS_H_

#include "absl/strings/string_view.h"

namespace buildml::launcher {

enum class FlagKind {
  kUnknown,
  // It changes only the object or the diagnostics, by means that the key covers.
  kHarmless,
  kSearchPath,
  kMacro,
  // The compiler would read or write files that the key and the entry do not cover.
  kOtherFiles,
  kPrecompiledHeader,
  // The call only preprocesses or prints.
  kQuery,
  // The call makes something other than an object.
  kOtherProduct,
  kCompile,
  // nvcc's -dc and hipcc's --genco, which both ask for an object and change it.
  kCompileAndHarmless,
  // nvcc's -ptx, -cubin and -fatbin, which stop at a file of GPU code.
  kDeviceCode,
  kOutput,
  kLanguage,
  kThreads,
  kDependencies,
  kUserDependencies,
  kDependencyFile,
  kDependencyTarget,
  kQuotedDependencyTarget,
  kEmptyDependencyRules,
  // Its value is a flag for a later stage, which must be harmless itself.
  kPassedOn,
};

struct FlagMeaning {
  FlagKind kind = FlagKind::kUnknown;
  // Whether the next word is the flag's value.
  bool takes_next = false;
  // The value, if it is in the flag's own word.
  absl::string_view value;
};

// Each takes one word that starts with "-". hipcc has clang's flags.
FlagMeaning GccFlag(absl::string_view word);
FlagMeaning NvccFlag(absl::string_view word);

}  // namespace buildml::launcher

#endif  // LAUNCHER_PARSE_FLAGS_H_
