#include "launcher/parse/call.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "launcher/parse/dependencies.h"
#include "launcher/parse/flags.h"

namespace buildml::launcher {
namespace {

std::string ExtensionOf(const std::string& path) { return std::filesystem::path(path).extension(); }

bool IsCachedSource(const std::string& path) {
  return IsAnyOf(ExtensionOf(path),
                 {".c", ".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".CPP", ".cu", ".hip"});
}

class CallReader {
 public:
  explicit CallReader(const Words& argv) : argv_(argv) {
    call_.compiler = argv.front();
    call_.is_nvcc = absl::StrContains(BaseName(call_.compiler), "nvcc");
  }

  Call Read() && {
    for (next_ = 1; next_ < argv_.size();) {
      const std::string& word = argv_[next_++];
      if (word.size() > 1 && word[0] == '-') {
        TakeFlag(word);
      } else {
        inputs_.push_back(word);
      }
      // nvcc and hipcc pass their arguments through a shell, which would fill in variables.
      if (absl::StrContains(word, '$') && (call_.is_nvcc || IsHipcc())) {
        Refuse("a flag is not understood", word);
      }
    }
    Conclude();
    return std::move(call_);
  }

 private:
  bool IsHipcc() const { return absl::StrContains(BaseName(call_.compiler), "hipcc"); }

  void Refuse(const char* phrase, const std::string& detail = "") {
    if (!call_.refusal) call_.refusal = Reason{phrase, detail};
  }

  void TakeFlag(const std::string& word) {
    FlagMeaning meaning = call_.is_nvcc ? NvccFlag(word) : GccFlag(word);
    Flag flag = {.words = {word}};
    std::string value(meaning.value);
    if (meaning.takes_next) {
      if (next_ == argv_.size()) return Refuse("a flag is not understood", word);
      value = flag.words.emplace_back(argv_[next_++]);
    }
    if (meaning.kind == FlagKind::kPassedOn) {
      const FlagMeaning inner = GccFlag(value);
      const bool is_plain = !inner.takes_next && (inner.kind == FlagKind::kHarmless ||
                                                  inner.kind == FlagKind::kPrecompiledHeader);
      meaning.kind = is_plain ? inner.kind : FlagKind::kUnknown;
    }
    if (TakeDependencyFlag(meaning.kind, value)) return;
    switch (meaning.kind) {
      case FlagKind::kCompile:
      case FlagKind::kDeviceCode:
        if (meaning.kind == FlagKind::kDeviceCode) call_.action = word;
        makes_object_ = true;
        ++actions_;
        return;
      case FlagKind::kQuery:
        is_query_ = true;
        return;
      case FlagKind::kOutput:
        call_.output = value;
        return;
      case FlagKind::kThreads:
        call_.thread_flags = flag.words;
        if (absl::SimpleAtoi(value, &call_.threads) && call_.threads >= 0) return;
        return Refuse("a flag is not understood", word);
      case FlagKind::kOtherProduct:
        return Refuse("it makes no object", word);
      case FlagKind::kOtherFiles:
        return Refuse("a flag reads or writes other files", word);
      case FlagKind::kPrecompiledHeader:
        return Refuse("it uses a precompiled header");
      case FlagKind::kLanguage:
        // gcc and clang apply a language only to the files after it.
        if (!call_.is_nvcc && !inputs_.empty()) Refuse("a flag is not understood", word);
        language_ = value;
        break;
      case FlagKind::kSearchPath:
        flag.role = Flag::Role::kSearchPath;
        break;
      case FlagKind::kMacro:
        flag.role = Flag::Role::kMacro;
        break;
      case FlagKind::kCompileAndHarmless:
        makes_object_ = true;
        break;
      case FlagKind::kHarmless:
        break;
      default:
        return Refuse("a flag is not understood", word);
    }
    call_.flags.push_back(std::move(flag));
  }

  bool TakeDependencyFlag(FlagKind kind, const std::string& value) {
    DependencyRequest& request = call_.dependencies;
    if (kind == FlagKind::kDependencies || kind == FlagKind::kUserDependencies) {
      request.wanted = true;
      request.system_headers = kind == FlagKind::kDependencies;
    } else if (kind == FlagKind::kDependencyFile) {
      request.file = value;
    } else if (kind == FlagKind::kDependencyTarget) {
      request.targets.push_back(value);
    } else if (kind == FlagKind::kQuotedDependencyTarget) {
      request.targets.push_back(QuoteForMake(value));
    } else if (kind == FlagKind::kEmptyDependencyRules) {
      request.empty_rules = true;
    } else {
      return false;
    }
    return true;
  }

  void Conclude() {
    const auto source = std::ranges::find_if(inputs_, IsCachedSource);
    if (is_query_ || inputs_.empty() || std::ranges::count(inputs_, "-") > 0) {
      call_.kind = Call::Kind::kQuery;
      return;
    }
    if (!makes_object_ && source == inputs_.end()) {
      call_.kind = Call::Kind::kLink;
      return;
    }
    call_.source = source == inputs_.end() ? inputs_.front() : *source;
    if (!makes_object_) Refuse("it compiles and links in one call");
    if (actions_ > 1 && call_.action != "-c") Refuse("a flag is not understood", call_.action);
    if (inputs_.size() > 1) Refuse("it has several input files");
    if (language_.empty() ? source == inputs_.end()
                          : !IsAnyOf(language_, {"c", "c++", "cu", "cuda", "hip"})) {
      Refuse("its language is not C, C++, CUDA or HIP", language_);
    }
    if (call_.output.empty()) {
      const Words flags = call_.FlagsWithout({});
      const auto renames = [](const std::string& flag) {
        return IsAnyOf(flag, {"-emit-llvm", "--genco"}) || absl::EndsWith(flag, "-device-only");
      };
      if (call_.action != "-c" || std::ranges::any_of(flags, renames)) {
        Refuse("it makes no object");
      }
      call_.output = std::filesystem::path(call_.source).filename().replace_extension(".o");
    }
    ConcludeDependencies();
  }

  void ConcludeDependencies() {
    DependencyRequest& request = call_.dependencies;
    if (!request.wanted) {
      if (!request.file.empty() || !request.targets.empty() || request.empty_rules) {
        Refuse("a flag is not understood", "-MF, -MT or -MP without -MD");
      }
      return;
    }
    if (request.file == "-" || call_.output == "-" || (request.file.empty() && call_.is_nvcc)) {
      Refuse("a flag is not understood", "-MD without a file");
    }
    if (request.file.empty()) {
      request.file = std::filesystem::path(call_.output).replace_extension(".d");
    }
    if (request.targets.empty()) request.targets = {QuoteForMake(call_.output)};
  }

  const Words& argv_;
  size_t next_ = 1;
  Call call_;
  Words inputs_;
  std::string language_;
  bool makes_object_ = false;
  int actions_ = 0;
  bool is_query_ = false;
};

}  // namespace

Words Call::FlagsWithout(std::initializer_list<Flag::Role> roles) const {
  Words words;
  for (const Flag& flag : flags) {
    if (std::ranges::find(roles, flag.role) != roles.end()) continue;
    words.insert(words.end(), flag.words.begin(), flag.words.end());
  }
  return words;
}

Call ParseCall(const Words& argv) { return CallReader(argv).Read(); }

}  // namespace buildml::launcher
