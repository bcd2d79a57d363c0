#include "server/plan/bake/declarations.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace buildml::server {
namespace {

// A word, a quoted string or one other character.
struct Token {
  // 'w' for a word, '"' for a string, and otherwise the character.
  char kind = 0;
  // A word, or a string's text up to its next quote.
  absl::string_view text;
  size_t offset = 0;
  // The number of brackets that are open around the token.
  size_t depth = 0;
};

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; }

// Splits a bake file into tokens. It leaves out comments, heredocs and the expressions inside
// strings, and also JSON's square brackets, since a list of objects there means the same as one
// object.
class Tokenizer {
 public:
  Tokenizer(absl::string_view text, bool is_json) : text_(text), is_json_(is_json) {}

  std::vector<Token> Run() && {
    Skip("\xEF\xBB\xBF");
    while (at_ < text_.size()) {
      if (!open_.empty() && open_.back() == '"') {
        ReadInString();
      } else {
        ReadInCode();
      }
    }
    return std::move(tokens_);
  }

 private:
  bool Skip(absl::string_view start) {
    const bool found = absl::StartsWith(text_.substr(at_), start);
    if (found) at_ += start.size();
    return found;
  }

  // Advances to just before the next `end`, or to the end of the text, and returns the text passed
  // over.
  absl::string_view ReadUntil(absl::string_view end) {
    const size_t start = at_;
    at_ = std::min(text_.find(end, at_), text_.size());
    return text_.substr(start, at_ - start);
  }

  absl::string_view ReadWord() {
    const size_t start = at_;
    while (at_ < text_.size() && IsWordCharacter(text_[at_])) ++at_;
    return text_.substr(start, at_ - start);
  }

  void Add(char kind, size_t offset, absl::string_view text = "") {
    if (open_strings_ == 0) tokens_.push_back({kind, text, offset, open_.size()});
  }

  void ReadInString() {
    if (Skip("\\\\") || Skip("\\\"") || Skip("$${") || Skip("%%{")) return;
    if (Skip("\"")) {
      open_.pop_back();
      --open_strings_;
    } else if (!is_json_ && (Skip("${") || Skip("%{"))) {
      open_.push_back('{');
    } else {
      ++at_;
    }
  }

  void ReadInCode() {
    const size_t start = at_;
    if (Skip("#") || Skip("//")) {
      ReadUntil("\n");
    } else if (Skip("/*")) {
      ReadUntil("*/");
      Skip("*/");
    } else if (Skip("<<-") || Skip("<<")) {
      const absl::string_view end = ReadWord();
      ReadUntil("\n");
      while (Skip("\n")) {
        if (absl::StripAsciiWhitespace(ReadUntil("\n")) == end) break;
      }
    } else if (Skip("\"")) {
      Add('"', at_, text_.substr(at_, text_.find('"', at_) - at_));
      open_.push_back('"');
      ++open_strings_;
    } else if (const absl::string_view word = ReadWord(); !word.empty()) {
      Add('w', start, word);
    } else {
      ReadCharacter(text_[at_++], start);
    }
  }

  void ReadCharacter(char c, size_t offset) {
    if (absl::StrContains(is_json_ ? " \t\r\n[]" : " \t\r", c)) return;
    if (absl::StrContains(")]}", c) && !open_.empty()) open_.pop_back();
    Add(c, offset);
    if (absl::StrContains("([{", c)) open_.push_back(c);
  }

  const absl::string_view text_;
  const bool is_json_;
  size_t at_ = 0;
  // The brackets and quotes that are open.
  std::string open_;
  int open_strings_ = 0;
  std::vector<Token> tokens_;
};

Declaration Declare(Declaration::Kind kind, const Token& name) {
  return {kind, std::string(name.text), name.offset};
}

std::vector<Declaration> DeclaredInHcl(const std::vector<Token>& tokens) {
  using enum Declaration::Kind;
  std::vector<Declaration> found;
  absl::string_view block;
  for (size_t i = 0; i + 1 < tokens.size(); ++i) {
    const Token& token = tokens[i];
    const Token& next = tokens[i + 1];
    const char before = i == 0 ? '\n' : tokens[i - 1].kind;
    if (token.kind != 'w' || (before != '\n' && before != '{')) continue;
    if (token.depth == 0) block = next.kind == '=' ? "" : token.text;
    if (token.depth == 0 && next.kind == '=') {
      found.push_back(Declare(kGlobal, token));
    } else if (token.depth == 0 && block == "variable" && !next.text.empty()) {
      found.push_back(Declare(kVariable, next));
    } else if (token.depth == 1 && block == "target" && next.kind == '=') {
      found.push_back(Declare(kTargetAttribute, token));
    }
  }
  return found;
}

std::vector<Declaration> DeclaredInJson(const std::vector<Token>& tokens) {
  using enum Declaration::Kind;
  std::vector<Declaration> found;
  absl::string_view block;
  for (size_t i = 0; i + 1 < tokens.size(); ++i) {
    const Token& key = tokens[i];
    if (key.kind != '"' || tokens[i + 1].kind != ':') continue;
    if (key.depth == 1) {
      block = key.text;
      found.push_back(Declare(kGlobal, key));
    } else if (key.depth == 2 && block == "variable") {
      found.push_back(Declare(kVariable, key));
    } else if (key.depth == 3 && block == "target") {
      found.push_back(Declare(kTargetAttribute, key));
    }
  }
  return found;
}

}  // namespace

std::vector<Declaration> FindDeclarations(absl::string_view path, absl::string_view text) {
  const bool is_json = absl::EndsWith(path, ".json");
  const std::vector<Token> tokens = Tokenizer(text, is_json).Run();
  return is_json ? DeclaredInJson(tokens) : DeclaredInHcl(tokens);
}

std::string RenameDeclarations(absl::string_view path, absl::string_view text,
                               const std::function<std::string(const Declaration&)>& rename) {
  std::string renamed;
  size_t copied = 0;
  for (const Declaration& declaration : FindDeclarations(path, text)) {
    absl::StrAppend(&renamed, text.substr(copied, declaration.offset - copied),
                    rename(declaration));
    copied = declaration.offset + declaration.name.size();
  }
  return absl::StrCat(renamed, text.substr(copied));
}

}  // namespace buildml::server
