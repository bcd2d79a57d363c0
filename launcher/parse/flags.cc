#include "launcher/parse/flags.h"

#include <optional>
#include <span>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace buildml::launcher {
namespace {

using enum FlagKind;

// A row's `names` are parted by spaces. The first name that matches a word counts. A name's last
// character says how it matches:
//   *   any word that starts with it
//   =   a flag whose value is in the next word, or follows "="
//   +   a flag whose value is in the next word, or follows at once
// Any other name matches only itself.
struct FlagRow {
  FlagKind kind;
  const char* names;
};

constexpr FlagRow kGccFlags[] = {
    {kCompile, "-c"},
    {kCompileAndHarmless, "--genco"},
    {kQuery,
     "-E -M -MM -### --version --help* -print-* --print-* -dumpversion -dumpfullversion "
     "-dumpmachine -dumpspecs -cc1* --short-version --cxxflags --ldflags"},
    {kOtherProduct, "-S -fsyntax-only --analyze --precompile -emit-ast"},
    {kDependencies, "-MD"},
    {kUserDependencies, "-MMD"},
    {kEmptyDependencyRules, "-MP"},
    {kDependencyFile, "-MF+"},
    {kDependencyTarget, "-MT+"},
    {kQuotedDependencyTarget, "-MQ+"},
    {kPrecompiledHeader, "-include-pch= -emit-pch -fpch-*"},
    {kOtherFiles,
     "--coverage -ftest-coverage -fprofile-* -fcs-profile-* -fauto-profile* -fcoverage-* "
     "-fbranch-probabilities -fmemory-profile* -fmodule* -fcxx-modules -fprebuilt-* -fdeps-* "
     "-fdump-* -fstack-usage -fcallgraph-info* -fopt-info* -ftime-* -fmem-report* -fproc-stat-* "
     "-fsave-optimization-record* -foptimization-record-* -fdiagnostics-format=* "
     "-fdiagnostics-add-output* -fdiagnostics-set-output* -fcompare-debug* -fthin-link-* "
     "-fthinlto-index* -fplugin* -fpass-plugin* -fpreprocessed -fdirectives-only -frewrite-* "
     "-fuse-line-directives -gsplit-dwarf* -gen-* -save-temps* --save-temps* -Wa,-a* -Wa,--MD*"},
    {kHarmless, "-Wp,-D* -Wp,-U*"},
    {kUnknown, "-Wp,* -I- -Xpreprocessor= -Xassembler= -iprefix= -iwithprefix= -MJ= -dumpbase="},
    {kSearchPath, "-I+ -isystem+ -iquote+ -idirafter+"},
    {kMacro, "-D+ -U+"},
    {kOutput, "-o+"},
    {kLanguage, "-x+"},
    {kThreads, "-parallel-jobs= --offload-jobs="},
    {kPassedOn, "-Xclang= -Xarch_host= -Xarch_device="},
    {kHarmless,
     "-mllvm= -gcc-toolchain= -include= -imacros= -isysroot+ --sysroot= -target= --param= -B+ "
     "-specs=* --specs=* --config= -L+ -l+ -Xlinker= -z= -Xcuda-ptxas= -Xcuda-fatbinary= "
     "-f* -m* -W* -O* -g* -R* -std=* --std= -stdlib=* -ansi -pedantic* --pedantic* -w -pthread "
     "-pipe -pg -nostd* -nogpu* -nocuda* -nobuiltininc -undef -trigraphs -shared -static* -pie "
     "-no-pie -rdynamic -s -emit-llvm -Qunused-arguments -no-canonical-prefixes -cuid=* "
     "-integrated-as -no-integrated-as --target=* --gcc-* --driver-mode=* --no-default-config "
     "--offload-* --no-offload-* --amdgpu-target=* --cuda-* --no-cuda-* --hip-* --rocm-* --gpu-* "
     "--no-gpu-* --rtlib=* --unwindlib=* --system-header-prefix=*"},
};

// nvcc hands the flags that are not listed here to the host's compiler, if it takes them at all.
constexpr FlagRow kNvccFlags[] = {
    {kCompile, "-c --compile"},
    {kCompileAndHarmless, "-dc --device-c -dw --device-w"},
    {kQuery,
     "-E --preprocess -M --generate-dependencies -MM --generate-nonsystem-dependencies -dryrun "
     "--dryrun -V --version -h --help --list-gpu-* -code-ls -arch-ls"},
    {kDeviceCode, "-cubin --cubin -fatbin --fatbin -ptx --ptx"},
    {kOtherProduct,
     "-cuda --cuda -optix-ir --optix-ir -ltoir --ltoir "
     "-dlink --device-link -link --link -lib --lib -run --run"},
    {kDependencies, "-MD --generate-dependencies-with-compile"},
    {kUserDependencies, "-MMD --generate-nonsystem-dependencies-with-compile"},
    {kEmptyDependencyRules, "-MP --generate-dependency-targets"},
    {kDependencyFile, "-MF= --dependency-output="},
    {kDependencyTarget, "-MT= --dependency-target-name="},
    {kOtherFiles,
     "-keep --keep -keep-dir= --keep-dir= -save-temps --save-temps -time= --time= -odir= "
     "--output-directory= -objtemp --objdir-as-tempdir -src-in-ptx --source-in-ptx "
     "-fdevice-time-trace= --fdevice-time-trace= -optf= --options-file= -hls= "
     "--host-linker-script="},
    {kOutput, "-o= --output-file="},
    {kLanguage, "-x= --x="},
    {kHarmless,
     "-gencode= --generate-code= -arch= --gpu-architecture= -code= --gpu-code= -ccbin= "
     "--compiler-bindir= -Xcompiler= --compiler-options= -Xptxas= --ptxas-options= -Xcudafe= "
     "-Xcicc= -Xfatbin= -Xlinker= --linker-options= -Xnvlink= --nvlink-options= -include= "
     "--pre-include= -std= --std= --optimize= -Ofc= --Ofast-compile= -rdc= "
     "--relocatable-device-code= -maxrregcount= --maxrregcount= -ftz= --ftz= -prec-div= "
     "--prec-div= -prec-sqrt= --prec-sqrt= -fmad= --fmad= -default-stream= --default-stream= "
     "-Werror= --Werror= -diag-error= --diag-error= -diag-suppress= --diag-suppress= -diag-warn= "
     "--diag-warn= -cudart= --cudart= -cudadevrt= --cudadevrt= -dopt= --dopt= -m= --machine= "
     "-ftemplate-depth= --ftemplate-depth= -ftemplate-backtrace-limit= "
     "--ftemplate-backtrace-limit= -split-compile= --split-compile= -compress-mode= "
     "--compress-mode= -static-global-template-stub= --static-global-template-stub= "
     "-device-entity-has-hidden-visibility= --device-entity-has-hidden-visibility= "
     "-frandom-seed= --frandom-seed= -brief-diag= --brief-diagnostics= -target-dir= "
     "--target-directory= -opt-info= --optimization-info= --library= --library-path= "
     "--debug -G --device-debug -lineinfo --generate-line-info -dlto --dlink-time-opt "
     "-gen-opt-lto --gen-opt-lto -use_fast_math --use_fast_math -expt-* --expt-* "
     "-extended-lambda --extended-lambda -forward-unknown-* --forward-unknown-* "
     "-allow-unsupported-compiler --allow-unsupported-compiler --disable-warnings --W* "
     "-res-usage --resource-usage -no-compress --no-compress -restrict --restrict -noeh "
     "--no-exceptions -extra-device-vectorization --extra-device-vectorization --shared --m64 "
     "-err-no --display-error-number -no-err-no --no-display-error-number -ewp "
     "--extensible-whole-program -keep-device-functions --keep-device-functions"},
    {kThreads, "--threads= -t= -t+"},
    {kSearchPath, "--include-path= --system-include= -isystem="},
    {kMacro, "--define-macro= --undefine-macro="},
};

std::optional<FlagMeaning> MatchFlag(FlagKind kind, absl::string_view name,
                                     absl::string_view word) {
  const char form = name.back();
  if (form != '*' && form != '=' && form != '+') {
    return word == name ? std::optional(FlagMeaning{kind}) : std::nullopt;
  }
  name.remove_suffix(1);
  if (!absl::ConsumePrefix(&word, name)) return std::nullopt;
  if (form == '*') return FlagMeaning{kind};
  if (word.empty()) return FlagMeaning{kind, true};
  if (form == '=' && !absl::ConsumePrefix(&word, "=")) return std::nullopt;
  return FlagMeaning{kind, false, word};
}

std::optional<FlagMeaning> FindFlag(std::span<const FlagRow> rows, absl::string_view word) {
  for (const FlagRow& row : rows) {
    for (const absl::string_view name : absl::StrSplit(row.names, ' ')) {
      if (auto meaning = MatchFlag(row.kind, name, word)) return meaning;
    }
  }
  return std::nullopt;
}

}  // namespace

FlagMeaning GccFlag(absl::string_view word) {
  // The commonest flags by far, of which a call may have hundreds.
  if (word.size() > 2 && word[1] == 'D') return {kMacro};
  if (word.size() > 3 && word[1] == 'I') return {kSearchPath};
  return FindFlag(kGccFlags, word).value_or(FlagMeaning{});
}

FlagMeaning NvccFlag(absl::string_view word) {
  if (auto meaning = FindFlag(kNvccFlags, word)) return *meaning;
  const FlagMeaning meaning = GccFlag(word);
  const bool same_for_nvcc = meaning.kind == kSearchPath || meaning.kind == kMacro ||
                             meaning.kind == kOtherFiles || meaning.kind == kHarmless;
  return same_for_nvcc ? meaning : FlagMeaning{};
}

}  // namespace buildml::launcher
