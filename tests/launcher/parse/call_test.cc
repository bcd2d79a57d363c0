#include "launcher/parse/call.h"

#include "tests/support/testing.h"

namespace buildml::launcher {
namespace {

Call CallOf(const std::string& line) { return ParseCall(*SplitResponseFile(line)); }

TEST_CASE("a call's flags are sorted by what they do") {
  const Call call = CallOf("/usr/bin/g++ -DA=1 -I inc -Ib -isystem s -O2 -x c++ -o k.o -c k.in");
  REQUIRE_FALSE(call.refusal);
  CHECK(call.source == "k.in");
  CHECK(call.output == "k.o");
  CHECK(call.FlagsWithout({Flag::Role::kSearchPath}) == Words{"-DA=1", "-O2", "-x", "c++"});
  CHECK(call.FlagsWithout({Flag::Role::kMacro, Flag::Role::kOther}) ==
        Words{"-I", "inc", "-Ib", "-isystem", "s"});
}

TEST_CASE("the object and the dependency file have the compiler's default names") {
  const Call call = CallOf("gcc -c 'src/a b.c' -MMD -MP");
  CHECK(call.output == "a b.o");
  CHECK(call.dependencies.file == "a b.d");
  CHECK(call.dependencies.targets == Words{"a\\ b.o"});
  CHECK(call.dependencies.empty_rules);
  CHECK_FALSE(call.dependencies.system_headers);
}

TEST_CASE("nvcc's calls from PyTorch's extension builder and from CMake are understood") {
  const Call call = CallOf(GENERATE(
      "/cuda/bin/nvcc --generate-dependencies-with-compile --dependency-output k.d -I/t -c k.cu "
      "-o k.o --expt-relaxed-constexpr --compiler-options -fPIC -O3 -std=c++17 --threads 4 "
      "-gencode=arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 --use_fast_math",
      "nvcc -forward-unknown-to-host-compiler -isystem=/t -isystem /u -t4 -Xcompiler=-fPIC -Wall "
      "--generate-code=arch=compute_80,code=[sm_80] -MD -MT k.o -MF k.d -x cu -c k.cu -o k.o"));
  REQUIRE_FALSE(call.refusal);
  CHECK(call.source == "k.cu");
  CHECK(call.threads == 4);
  CHECK(call.dependencies.file == "k.d");
  CHECK(call.dependencies.targets == Words{"k.o"});
}

TEST_CASE("calls that compile nothing are told apart") {
  CHECK(CallOf(GENERATE("gcc --version", "gcc -v", "gcc -E a.c", "gcc -MM a.c", "cc -xc - -c",
                        "nvcc --dryrun -c a.cu", "gcc -print-file-name=libc.a", "gcc"))
            .kind == Call::Kind::kQuery);
  CHECK(CallOf("g++ -shared a.o b.o -o x.so -Wl,-z,now -lm").kind == Call::Kind::kLink);
  CHECK(CallOf("nvcc -dlink a.o -o d.o").kind == Call::Kind::kLink);
}

TEST_CASE("a call that cannot be cached has its reason") {
  const auto [line, phrase] = GENERATE(table<std::string, std::string>({
      {"gcc a.c -o a", "it compiles and links in one call"},
      {"gcc -c a.c b.c", "it has several input files"},
      {"gcc -c a.c @missing", "it has several input files"},
      {"gcc -c a.S", "its language is not C, C++, CUDA or HIP"},
      {"gcc -x c++-header -c a.cc", "its language is not C, C++, CUDA or HIP"},
      {"gcc -S a.c", "it makes no object"},
      {"nvcc -cuda a.cu -o a.ii", "it makes no object"},
      {"nvcc -c -ptx a.cu -o a.ptx", "a flag is not understood"},
      {"clang -c -emit-llvm a.c", "it makes no object"},
      {"gcc -c a.c --coverage", "a flag reads or writes other files"},
      {"gcc -c a.c -fprofile-use", "a flag reads or writes other files"},
      {"gcc -c a.c -gsplit-dwarf", "a flag reads or writes other files"},
      {"nvcc -c a.cu --keep", "a flag reads or writes other files"},
      {"clang -c a.c -Xclang -include-pch -Xclang a.pch", "a flag is not understood"},
      {"clang -c a.c -include-pch a.pch", "it uses a precompiled header"},
      {"gcc -c a.c --new-thing", "a flag is not understood"},
      {"gcc -c a.c -Wp,-MD,a.d", "a flag is not understood"},
      {"gcc -c a.c -x c++", "a flag is not understood"},
      {"gcc -c a.c -o", "a flag is not understood"},
      {"nvcc -c a.cu -DA=$HOME", "a flag is not understood"},
  }));
  CAPTURE(line);
  const Call call = CallOf(line);
  CHECK(call.kind == Call::Kind::kCompile);
  REQUIRE(call.refusal);
  CHECK(call.refusal->phrase == phrase);
}

}  // namespace
}  // namespace buildml::launcher
