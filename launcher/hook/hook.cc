// The library that a job has in LD_PRELOAD. When it is loaded into a compiler, it starts the
// launcher in the compiler's place, before any of the compiler has run. It links to no library, so
// it loads beside any C library, and it replaces none of that library's functions.

#include <sys/auxv.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "common/api/compile_folder.h"

// Only glibc has this function, and only glibc gives a library's constructor the arguments.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" __attribute__((weak)) const char* gnu_get_libc_version();

// AddressSanitizer refuses to start behind a preloaded library, in case that replaces a function.
// The job's ASAN_OPTIONS says not to check, and this says so too for a script that sets its own.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {
  return "verify_asan_link_order=0";
}

namespace buildml::launcher {
namespace {

const char* BaseName(const char* path) {
  const char* slash = std::strrchr(path, '/');
  return slash == nullptr ? path : slash + 1;
}

// Whether `name` is that of a compiler, with or without a target before it and a version after it,
// as in "x86_64-linux-gnu-g++-12".
bool IsCompiler(const char* name) {
  const char* end = name + std::strlen(name);
  const char* version = end;
  while (version != name && std::strchr("0123456789.", version[-1]) != nullptr) --version;
  if (version != end && version != name && version[-1] == '-') end = version - 1;
  const char* start = end;
  while (start != name && start[-1] != '-') --start;
  const auto size = static_cast<size_t>(end - start);
  for (const char* compiler :
       {"cc", "c++", "gcc", "g++", "clang", "clang++", "amdclang", "amdclang++", "nvcc", "hipcc"}) {
    if (std::strlen(compiler) == size && std::strncmp(start, compiler, size) == 0) return true;
  }
  return false;
}

const char* CompileFolder(char** environment) {
  const size_t size = std::strlen(compile_folder::kVariable);
  for (; *environment != nullptr; ++environment) {
    const char* entry = *environment;
    if (std::strncmp(entry, compile_folder::kVariable, size) == 0 && entry[size] == '=') {
      return entry + size + 1;
    }
  }
  return "";
}

// The kernel puts the number of arguments, the arguments and a null just before the environment.
char** ArgumentsBefore(char** environment) {
  char** argv = environment - 1;
  for (size_t count = 0; reinterpret_cast<size_t>(argv[-1]) != count; ++count) --argv;
  return argv;
}

// A script's arguments follow its interpreter and, if that has one, the interpreter's option.
char** SkipInterpreter(char** argv, const char* program) {
  if (std::strcmp(BaseName(argv[0]), BaseName(program)) == 0) return argv;
  for (int i = 1; i <= 2 && argv[i] != nullptr; ++i) {
    if (std::strcmp(argv[i], program) == 0) return argv + i;
  }
  return argv;
}

bool IsOtherCache(const char* name) {
  return std::strcmp(name, "ccache") == 0 || std::strcmp(name, "sccache") == 0;
}

// Turns "ccache gcc ..." into "gcc ...". Many builds use such a cache wherever it is installed, and
// its hits would bypass the launcher's checks.
void SkipOtherCache(char** argv, char** environment) {
  if (argv[1] == nullptr || !IsCompiler(BaseName(argv[1]))) return;
  // The C library has yet to set this variable, in which execvp finds the PATH.
  environ = environment;
  execvp(argv[1], argv + 1);
}

__attribute__((constructor)) void HandOver(int /*argc*/, char** argv, char** environment) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): this value is a pointer.
  char* const program = reinterpret_cast<char*>(getauxval(AT_EXECFN));
  if (program == nullptr) return;
  const bool is_other_cache = IsOtherCache(BaseName(program));
  if (!is_other_cache && !IsCompiler(BaseName(program))) return;
  if (gnu_get_libc_version == nullptr) {
    environment = environ;
    argv = ArgumentsBefore(environment);
  }
  const char* const folder = CompileFolder(environment);
  const size_t size = std::strlen(folder);
  std::array<char, 4096> launcher = {};
  if (size == 0 || size + 1 + sizeof compile_folder::kLauncher > launcher.size()) return;
  if (is_other_cache) return SkipOtherCache(argv, environment);
  std::memcpy(launcher.data(), folder, size + 1);
  launcher[size] = '/';
  std::memcpy(&launcher[size + 1], compile_folder::kLauncher, sizeof compile_folder::kLauncher);

  // The launcher finds the compiler's path in its argv[0]. If it cannot start, the compiler goes
  // on.
  argv = SkipInterpreter(argv, program);
  char* const given_name = argv[0];
  argv[0] = program;
  execve(launcher.data(), argv, environment);
  argv[0] = given_name;
}

}  // namespace
}  // namespace buildml::launcher
