#include "common/pipeline/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/mark.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/odd_characters.h"
#include "common/base/text.h"
#include "common/pipeline/expression.h"

namespace buildml::pipeline {
namespace {

constexpr int kDeepest = 64;
// The work that Diagnostics::Spend is charged for a node: about its size in memory.
constexpr size_t kWorkPerNode = 128;
constexpr absl::string_view kTagAdvice =
    "an unquoted \"!\" starts a YAML tag; put the whole value in quotes";

// The column and the error message if `line` has a control character or is not UTF-8.
std::optional<std::pair<size_t, absl::string_view>> FindBadByte(absl::string_view line) {
  for (size_t i = 0; i < line.size(); ++i) {
    const auto byte = static_cast<unsigned char>(line[i]);
    if (byte == 0) return {{i, "the file holds a NUL character; save it as UTF-8 text"}};
    if (byte < 0x20 && byte != '\t') return {{i, "the file holds a control character"}};
  }
  if (!IsUtf8(line)) return {{0, "this line is not UTF-8; save the file as UTF-8"}};
  return std::nullopt;
}

// A YAML file's text, normalized for yaml-cpp, with look-ups by line and column.
class Source {
 public:
  Source(absl::string_view text, const std::string* file)
      : file_(file),
        text_(absl::StrReplaceAll(absl::StripPrefix(text, "\xef\xbb\xbf"),
                                  {{"\r\n", "\n"}, {"\r", "\n"}})) {
    if (!absl::EndsWith(text_, "\n")) text_.push_back('\n');
    lines_ = absl::StrSplit(absl::string_view(text_).substr(0, text_.size() - 1), '\n');
    for (size_t i = 0; i < lines_.size(); ++i) {
      for (size_t at = lines_[i].find(kExpressionStart); at != absl::string_view::npos;
           at = lines_[i].find(kExpressionStart, at + 1)) {
        starts_.push_back(At(i, at));
      }
    }
  }
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  bool CheckEncoding(Diagnostics& diagnostics) const {
    if (absl::StartsWith(text_, "\xff\xfe") || absl::StartsWith(text_, "\xfe\xff")) {
      diagnostics.Add({file_}, "the file is UTF-16 or UTF-32; save it as UTF-8");
      return false;
    }
    for (size_t i = 0; i < lines_.size(); ++i) {
      if (const auto bad = FindBadByte(lines_[i])) {
        diagnostics.Add(At(i, bad->first), bad->second);
        return false;
      }
    }
    return true;
  }

  // The text with a final "#", since yaml-cpp misses an unclosed quote if the text ends in a line
  // feed.
  std::string ForParser() const { return text_ + "#"; }

  Location At(const YAML::Mark& mark) const {
    if (mark.is_null()) return {file_};
    return At(std::min<size_t>(mark.line, lines_.size() - 1), mark.column);
  }

  absl::string_view Line(const Location& at) const { return lines_[at.line - 1]; }

  // The place of every "${{" from `at` on.
  absl::Span<const Location> StartsFrom(const Location& at) const {
    const auto place = [](const Location& start) { return std::pair(start.line, start.column); };
    const auto first = std::ranges::lower_bound(starts_, place(at), {}, place);
    return absl::MakeConstSpan(starts_).subspan(first - starts_.begin());
  }

  // Reports the odd character, if there is one, that is the likely cause of a syntax error at `at`.
  void ReportOddCharacter(const Location& at, Diagnostics& diagnostics) const {
    const auto report = [&](size_t line, const std::optional<OddCharacter>& odd) {
      if (odd) {
        diagnostics.Add(At(line, odd->offset),
                        absl::StrCat("this is ", odd->name, "; ", odd->HowToRetype()));
      }
      return odd.has_value();
    };
    for (size_t i = 0; i < lines_.size(); ++i) {
      if (report(i, FindOddYamlSyntax(lines_[i]))) return;
    }
    report(at.line - 1, FindOddCharacter(Line(at)));
  }

  // Whether the scalar at `at` starts with a YAML tag. yaml-cpp reports a lone "!" just as it does
  // a quoted scalar, which would turn `if: ! x` into `if: x`.
  bool HasTagAt(const Location& at) const {
    absl::string_view rest = absl::ClippedSubstr(Line(at), at.column - 1);
    if (absl::StartsWith(rest, "&")) {
      rest = absl::StripLeadingAsciiWhitespace(absl::ClippedSubstr(rest, rest.find(' ')));
    }
    return absl::StartsWith(rest, "!");
  }

 private:
  Location At(size_t line, size_t column) const {
    return {file_, static_cast<int>(line + 1), static_cast<int>(column + 1)};
  }

  const std::string* file_;
  std::string text_;
  std::vector<absl::string_view> lines_;
  std::vector<Location> starts_;
};

// Thrown to reject a file, since an exception is the only way to stop yaml-cpp's parser.
class Refusal : public YAML::Exception {
 public:
  using YAML::Exception::Exception;
};

// A text for the parser, which may read far ahead without finishing a node.
class BudgetedText : public std::stringbuf {
 public:
  explicit BudgetedText(const std::string& text) : std::stringbuf(text, std::ios::in) {}

 protected:
  std::streamsize xsgetn(char* out, std::streamsize count) override {
    // The first read is made by the constructor of the parser's stream, which leaks if it throws.
    if (gptr() - eback() >= count) WorkBudget::Checkpoint();
    return std::stringbuf::xsgetn(out, count);
  }
};

class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(const Source& source, Bytes limit, Expressions expressions, Diagnostics& diagnostics)
      : source_(source), limit_(limit), expressions_(expressions), diagnostics_(diagnostics) {}

  const std::optional<Value>& root() const { return root_; }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Grow(mark, 1, 0);
    Finish(Value().At(source_.At(mark)), anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw Refusal(mark, "an alias is inside its own anchor");
    Grow(mark, found->second.size(), found->second.depth());
    Finish(found->second, YAML::NullAnchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    Grow(mark, text.size(), 0);
    const Location at = source_.At(mark);
    const bool tagged = (tag != "?" && tag != "!") || (tag == "!" && source_.HasTagAt(at));
    if (tagged) diagnostics_.Add(at, kTagAdvice);
    Finish((tagged ? Value::Unknown() : Scalar(text, /*plain=*/tag == "?", at)).At(at), anchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open(mark, tag, anchor);
  }

  void OnSequenceEnd() override {
    Collection list = Close();
    Finish(Value::List(std::move(list.children)).At(list.at), list.anchor);
  }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open(mark, tag, anchor);
    open_.back().is_map = true;
  }

  void OnMapEnd() override {
    const Collection map = Close();
    Finish(Value::Map(Members(map.children)).At(map.at), map.anchor);
  }

 private:
  struct Collection {
    Location at;
    YAML::anchor_t anchor;
    std::vector<Value> children;  // For a map, keys and values in turn.
    bool is_map = false;
  };
  using KeyLines = absl::flat_hash_map<std::string, int>;

  void Grow(const YAML::Mark& mark, size_t size, int depth) {
    size_ += Bytes(static_cast<int64_t>(std::max<size_t>(size, 1)));
    if (size_ > limit_) {
      throw Refusal(mark, absl::StrCat("with its aliases expanded, the file is over the limit of ",
                                       FormatBytes(limit_)));
    }
    if (!diagnostics_.Spend(kWorkPerNode, source_.At(mark))) {
      throw Refusal(mark, "the pipeline's files hold too many values");
    }
    if (static_cast<int>(open_.size()) + depth > kDeepest) {
      throw Refusal(mark, absl::StrCat("the file is nested more than ", kDeepest, " levels deep"));
    }
  }

  void Open(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
    Grow(mark, 1, 1);
    if (!tag.empty() && tag != "?") diagnostics_.Add(source_.At(mark), kTagAdvice);
    open_.push_back({source_.At(mark), anchor, {}});
  }

  Collection Close() {
    Collection collection = std::move(open_.back());
    open_.pop_back();
    return collection;
  }

  void Finish(Value value, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = value;
    if (!open_.empty()) {
      open_.back().children.push_back(std::move(value));
    } else if (!root_) {
      root_ = std::move(value);
    } else if (!value.is_null()) {
      diagnostics_.Add(value.at(), "a second YAML document starts here; a file holds one pipeline");
    }
  }

  Value Scalar(const std::string& text, bool plain, const Location& at) {
    if (absl::StrContains(text, '\0') || !IsUtf8(text)) {
      diagnostics_.Add(at, "an escape here makes a NUL character, or bytes that are not UTF-8");
      return Value::Unknown();
    }
    // A key is checked here, since only here is it known whether it had quotes.
    const bool is_key =
        !open_.empty() && open_.back().is_map && open_.back().children.size() % 2 == 0;
    if (const std::string why = plain ? WhyUnquotedIsOdd(text, is_key) : ""; !why.empty()) {
      diagnostics_.Add(at, why);
      return Value::Unknown();
    }
    if (expressions_ == Expressions::kParse && absl::StrContains(text, kExpressionStart)) {
      return ParseTemplate(text, at, source_.StartsFrom(at), diagnostics_);
    }
    if (plain && (absl::EqualsIgnoreCase(text, "true") || absl::EqualsIgnoreCase(text, "false"))) {
      return Value::SpelledBool(text);
    }
    return plain ? Value::Unquoted(text) : Value::Text(text);
  }

  std::vector<Value::Member> Members(const std::vector<Value>& children) {
    std::vector<Value::Member> members;
    KeyLines lines;
    const Value* merged = nullptr;
    for (size_t i = 0; i + 1 < children.size(); i += 2) {
      const Value& key = children[i];
      if (!CheckKey(key, lines)) continue;
      if (key.text() == "<<") {
        merged = &children[i + 1];
      } else {
        members.push_back({key.text(), key.at(), children[i + 1]});
      }
    }
    if (merged == nullptr) return members;
    std::vector<Value::Member> inherited = Inherit(*merged, lines);
    inherited.insert(inherited.end(), members.begin(), members.end());
    return inherited;
  }

  bool CheckKey(const Value& key, KeyLines& lines) {
    if (key.is_unknown()) return false;
    if (!key.is_text() && !key.is_bool()) {
      diagnostics_.Add(key.at(), absl::StrCat("expected a key, found ", key.KindName()));
      return false;
    }
    const auto [first, added] = lines.try_emplace(key.text(), key.at().line);
    if (!added) {
      diagnostics_.Add(key.at(), absl::StrCat("duplicate key ", Quote(key.text()),
                                              "; the first is on line ", first->second));
    }
    return added;
  }

  // The members to merge in from the maps under "<<": those whose keys are not yet `taken`.
  std::vector<Value::Member> Inherit(const Value& merged, KeyLines& taken) {
    std::vector<Value::Member> members;
    const std::vector<Value> maps = merged.is_list() ? merged.items() : std::vector<Value>{merged};
    for (const Value& map : maps) {
      if (!map.is_map() && !map.is_unknown()) {
        diagnostics_.Add(map.at(), absl::StrCat("\"<<\" merges maps, not ", map.KindName()));
      }
      for (const Value::Member& member : map.members()) {
        if (taken.try_emplace(member.key, member.at.line).second) members.push_back(member);
      }
    }
    return members;
  }

  const Source& source_;
  Bytes limit_;
  Expressions expressions_;
  Diagnostics& diagnostics_;
  std::vector<Collection> open_;
  std::map<YAML::anchor_t, Value> anchors_;
  std::optional<Value> root_;
  Bytes size_;
};

// The error message for a YAML syntax error: the parser's `message`, and advice that suits `line`.
std::string ExplainSyntaxError(const std::string& message, absl::string_view line) {
  if (message == YAML::ErrorMsg::EOF_IN_SCALAR) return "the file ends with a quote still open";
  const absl::string_view indent = line.substr(0, line.find_first_not_of(" \t"));
  absl::string_view advice;
  if (absl::StrContains(indent, '\t')) {
    advice = "indent with spaces, not tabs";
  } else if (absl::StartsWith(line, "```")) {
    advice = "remove the Markdown fence";
  } else if (absl::StartsWith(message, YAML::ErrorMsg::UNKNOWN_ANCHOR)) {
    advice = "quote a pattern that starts with \"*\"";
  } else if (absl::StrContains(line, ": !") || absl::StrContains(line, "- !")) {
    advice = kTagAdvice;
  } else if (absl::StrContains(line, kExpressionStart) && message != YAML::ErrorMsg::MAP_VALUE) {
    advice = "inside [ ] or { }, quote a value that holds ${{ }}";
  } else if (message == YAML::ErrorMsg::MAP_VALUE) {
    advice = "check the indentation, and quote a value that holds \": \"";
  } else {
    advice = "check the indentation, quotes and brackets up to here";
  }
  return absl::StrCat("not valid YAML (", message, "); ", advice);
}

}  // namespace

Value ReadYaml(absl::string_view text, const std::string* file, Bytes limit,
               Diagnostics& diagnostics, Expressions expressions) {
  if (const Bytes size(static_cast<int64_t>(text.size())); size > limit) {
    diagnostics.Add({file}, absl::StrCat("the file is ", FormatBytes(size), ", over the limit of ",
                                         FormatBytes(limit)));
    return Value::Unknown();
  }
  const WorkLabel label({.file = *file, .activity = "parsing"});
  const Source source(text, file);
  if (!source.CheckEncoding(diagnostics)) return Value::Unknown();
  BudgetedText buffer(source.ForParser());
  std::istream stream(&buffer);
  TreeBuilder builder(source, limit, expressions, diagnostics);
  try {
    YAML::Parser parser(stream);
    // The count is bounded, because after some stray characters the parser finds empty documents
    // without end.
    constexpr int kMostDocuments = 3;
    for (int documents = 1; parser.HandleNextDocument(builder); ++documents) {
      if (documents == kMostDocuments) {
        throw Refusal(YAML::Mark(), "the file is not a single YAML document");
      }
    }
    return builder.root().value_or(Value().At({file}));
  } catch (const Refusal& refusal) {
    diagnostics.Add(source.At(refusal.mark), refusal.msg);
  } catch (const YAML::Exception& error) {
    const Location at = source.At(error.mark);
    diagnostics.Add(at, ExplainSyntaxError(error.msg, source.Line(at)));
    source.ReportOddCharacter(at, diagnostics);
  }
  return Value::Unknown();
}

}  // namespace buildml::pipeline
