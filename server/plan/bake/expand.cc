// Variables in a Dockerfile's words.

#include <fnmatch.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/work_budget.h"
#include "server/plan/bake/dockerfile.h"
#include "server/plan/bake/entries.h"

namespace buildml::server {
namespace {

// The limits on expansion are far past what an image's name needs.
constexpr size_t kLongestValue = 4096;
constexpr int kDeepest = 32;

// `value` without its shortest or longest start or end that matches `pattern`.
std::string Trim(const std::string& value, const std::string& pattern, bool start, bool longest) {
  for (size_t i = 0; i <= value.size(); ++i) {
    const size_t length = longest ? value.size() - i : i;
    const size_t cut = start ? length : value.size() - length;
    const std::string head = value.substr(0, cut);
    const std::string tail = value.substr(cut);
    if (fnmatch(pattern.c_str(), (start ? head : tail).c_str(), 0) == 0) return start ? tail : head;
  }
  return value;
}

class Expander {
 public:
  Expander(absl::string_view word, const BuildArguments& arguments, char escape,
           ExpansionBudget& budget)
      : rest_(word), arguments_(arguments), escape_(escape), budget_(budget) {}

  // Expands the text up to `end` and consumes `end`. With '\0', expands the rest of the word.
  absl::StatusOr<std::string> Until(char end, int depth = 0) {
    if (depth > kDeepest) return Refusal("it is nested too deeply");
    std::string out;
    while (!rest_.empty()) {
      if (rest_.front() == end) {
        rest_.remove_prefix(1);
        return out;
      }
      ASSIGN_OR_RETURN(const std::string piece, Piece(end, depth));
      out += piece;
      if (out.size() > kLongestValue) return Refusal("it is too long");
    }
    if (end != '\0') return Refusal("it lacks a closing ", std::string(1, end));
    return out;
  }

 private:
  char Next() {
    const char c = rest_.front();
    rest_.remove_prefix(1);
    return c;
  }

  absl::StatusOr<std::string> Piece(char end, int depth) {
    const char c = Next();
    if (end == '\'') return std::string(1, c);
    if (c == '$') return Variable(depth);
    if (end != '"' && (c == '"' || c == '\'')) return Until(c, depth + 1);
    return std::string(1, c == escape_ && !rest_.empty() ? Next() : c);
  }

  absl::StatusOr<std::string> Variable(int depth) {
    const bool braced = absl::ConsumePrefix(&rest_, "{");
    std::string name;
    while (!rest_.empty() && (absl::ascii_isalnum(rest_.front()) || rest_.front() == '_')) {
      name.push_back(Next());
    }
    if (name.empty() && !braced) return "$";
    const auto found = arguments_.find(name);
    const bool is_set = found != arguments_.end();
    if (is_set && found->second.ok()) RETURN_IF_ERROR(budget_.Spend(found->second->size()));
    ASSIGN_OR_RETURN(std::string value, is_set ? found->second : absl::StatusOr<std::string>(""));
    if (!braced || absl::ConsumePrefix(&rest_, "}")) return value;

    const bool colon = absl::ConsumePrefix(&rest_, ":");
    const char sign = rest_.empty() ? '}' : Next();
    if (!colon && absl::StrContains("#%/", sign)) return Edit(value, sign, depth);
    if (!absl::StrContains("-+?", sign)) return Refusal("the form of ${", name, "…} is unknown");
    ASSIGN_OR_RETURN(std::string other, Until('}', depth + 1));
    const bool has_value = colon ? !value.empty() : is_set;
    if (sign == '+') return has_value ? other : "";
    if (sign == '?' && !has_value) return Refusal(name, " has no value");
    return has_value ? value : other;
  }

  absl::StatusOr<std::string> Edit(std::string value, char sign, int depth) {
    const bool doubled = absl::ConsumePrefix(&rest_, std::string(1, sign));
    ASSIGN_OR_RETURN(const std::string pattern, Until(sign == '/' ? '/' : '}', depth + 1));
    if (sign != '/') {
      RETURN_IF_ERROR(budget_.Spend(value.size() * (pattern.size() + 1), value.size()));
      return Trim(value, pattern, /*start=*/sign == '#', /*longest=*/doubled);
    }
    ASSIGN_OR_RETURN(const std::string with, Until('}', depth + 1));
    if (pattern.empty() || pattern.find_first_of("*?") != std::string::npos) {
      return Refusal("only plain text can be replaced, not the pattern ", Quote(pattern));
    }
    RETURN_IF_ERROR(budget_.Spend(value.size(), pattern.size() + with.size()));
    if (doubled) return absl::StrReplaceAll(value, {{pattern, with}});
    const size_t at = value.find(pattern);
    return at == std::string::npos ? value : value.replace(at, pattern.size(), with);
  }

  absl::string_view rest_;
  const BuildArguments& arguments_;
  char escape_;
  ExpansionBudget& budget_;
};

}  // namespace

absl::Status ExpansionBudget::Spend(size_t bytes, size_t times) {
  WorkBudget::Checkpoint();
  if (times > 0 && bytes > left_ / times) return Refusal("its variables take too long to work out");
  left_ -= bytes * times;
  return absl::OkStatus();
}

absl::StatusOr<std::string> ExpandWord(absl::string_view word, const BuildArguments& arguments,
                                       char escape, ExpansionBudget& budget) {
  return Expander(word, arguments, escape, budget).Until('\0');
}

}  // namespace buildml::server
