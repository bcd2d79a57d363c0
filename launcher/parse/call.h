// What one compiler call asks for, as far as caching it goes.

#ifndef LAUNCHER_PARSE_CALL_H_
#define LAUNCHER_PARSE_CALL_H_

#include <optional>
#include <string>
#include <vector>

#include "launcher/parse/words.h"

namespace buildml::launcher {

// Why a call missed the cache or cannot be cached. The profile counts calls by `phrase`.
struct Reason {
  std::string phrase;
  // The file or the flag that `phrase` is about, if there is one.
  std::string detail;
};

struct Flag {
  // Search paths and macros act on an object through the preprocessor, so calls that differ only in
  // them may have the same result.
  enum class Role { kOther, kSearchPath, kMacro };

  Role role = Role::kOther;
  // The flag, and its value if that is a word of its own.
  Words words;
};

// What -MD and the flags that go with it ask for.
struct DependencyRequest {
  bool wanted = false;
  bool system_headers = false;
  bool empty_rules = false;
  std::string file;
  // Quoted for make.
  Words targets;
};

struct Call {
  enum class Kind {
    // It only preprocesses or prints, or it reads standard input.
    kQuery,
    // It has no source file.
    kLink,
    kCompile,
  };

  Kind kind = Kind::kCompile;
  std::string compiler;
  bool is_nvcc = false;
  // Set for a kCompile that cannot be cached. The fields below are then incomplete.
  std::optional<Reason> refusal;
  std::string source;
  std::string output;
  // The flag that says what kind of file `output` is.
  std::string action = "-c";
  // All the flags but `action`, -o and those that the next two fields stand for.
  std::vector<Flag> flags;
  DependencyRequest dependencies;
  // How many GPU architectures may be compiled at once. Zero: any number.
  int threads = 1;
  // The flags that say so.
  Words thread_flags;

  // The words of `flags`, without those that have one of `roles`.
  Words FlagsWithout(std::initializer_list<Flag::Role> roles) const;
};

// Reads the arguments of gcc, clang, hipcc or nvcc, with response files already expanded. argv[0]
// is the compiler. A flag that is not known to be harmless is a refusal.
Call ParseCall(const Words& argv);

}  // namespace buildml::launcher

#endif  // LAUNCHER_PARSE_CALL_H_
