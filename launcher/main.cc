// buildcc-ml: the launcher that stands in for each compiler call of a job with `compile`. The hook
// starts it with the compiler's path as argv[0].

#include <openssl/crypto.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/api/compile_folder.h"
#include "launcher/compile/launch.h"
#include "launcher/system/child.h"

namespace buildml::launcher {
namespace {

// Keeps the programs that this one starts from being handed back to it.
void RemoveHook() {
  unsetenv(compile_folder::kVariable);
  const char* const preloaded = std::getenv("LD_PRELOAD");
  if (preloaded == nullptr) return;
  Words libraries = absl::StrSplit(preloaded, absl::ByAnyChar(": "), absl::SkipEmpty());
  std::erase_if(libraries,
                [](const auto& path) { return BaseName(path) == compile_folder::kHook; });
  libraries.empty() ? unsetenv("LD_PRELOAD")
                    : setenv("LD_PRELOAD", absl::StrJoin(libraries, ":").c_str(), 1);
}

int Main(int argc, char** argv) {
  const char* const variable = std::getenv(compile_folder::kVariable);
  if (argc == 0 || variable == nullptr || BaseName(argv[0]) == compile_folder::kLauncher) {
    std::fputs("buildcc-ml is started by a job's compilers, and not by hand\n", stderr);
    return 2;
  }
  const Path folder = variable;
  RemoveHook();
  // The image's OpenSSL settings may name modules that a static program cannot load.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr);
  Words words(argv, argv + argc);
  // The kernel looked for a bare name in the working folder, and not on the PATH.
  if (BaseName(words[0]) == words[0]) words[0].insert(0, "./");
  if (const std::optional<int> status = Launch(words, folder, CurrentEnvironment())) return *status;
  execv(argv[0], argv);
  std::perror(argv[0]);
  return 127;
}

}  // namespace
}  // namespace buildml::launcher

int main(int argc, char** argv) { return buildml::launcher::Main(argc, argv); }
