#include "client/import/translation.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/pipeline/yaml.h"

namespace buildml::importer {

Term Checked(Term term, Problems& problems) {
  Visit(term, [&problems](const Term& part) {
    if (part.is(Term::Kind::kProblem)) problems.push_back(part);
  });
  return term;
}

std::string Translation::Beside(absl::string_view name) const {
  return absl::StrCat(request_.output.substr(0, request_.output.rfind('/') + 1), name);
}

Translation::Source& Translation::Read(const std::string& path) {
  const auto [entry, is_new] = sources_.try_emplace(path);
  Source& source = entry->second;
  if (is_new) source.text = request_.read(path);
  if (is_new && source.text.ok()) {
    source.lines = absl::StrSplit(*source.text, '\n');
    for (absl::string_view& line : source.lines) absl::ConsumeSuffix(&line, "\r");
  }
  return source;
}

absl::StatusOr<Value> Translation::Load(const std::string& path) {
  const Source& source = Read(path);
  if (!source.text.ok()) return source.text.status();
  pipeline::Diagnostics diagnostics;
  Value root = pipeline::ReadYaml(*source.text, StartOf(path).file, pipeline::Limits().file_size,
                                  diagnostics, pipeline::Expressions::kKeepAsText);
  if (diagnostics.reported() > 0) return diagnostics.ToStatus();
  return root;
}

const std::string* Translation::TextOf(const std::string& path) {
  const Source& source = Read(path);
  return source.text.ok() ? &*source.text : nullptr;
}

Location Translation::StartOf(const std::string& path) const {
  return {&sources_.find(path)->first};
}

std::string Translation::LineAt(const Location& at) {
  if (at.file == nullptr) return "";
  const std::vector<absl::string_view>& lines = Read(*at.file).lines;
  return static_cast<size_t>(at.line) <= lines.size() ? std::string(lines[at.line - 1]) : "";
}

Location Translation::Find(const Value& scalar, absl::string_view part) {
  Location at = scalar.at();
  // A folded scalar has fewer lines than it takes in the file.
  constexpr int kFoldedLines = 10;
  const int last =
      at.line + kFoldedLines + static_cast<int>(std::ranges::count(scalar.text(), '\n'));
  for (; at.line <= last; ++at.line) {
    if (absl::StrContains(LineAt(at), part)) return at;
  }
  return scalar.at();
}

std::string Translation::ItemAt(const Location& at) {
  if (at.file == nullptr) return "";
  const std::vector<absl::string_view>& lines = Read(*at.file).lines;
  const auto indent = static_cast<size_t>(at.column - 1);
  std::string text;
  for (auto i = static_cast<size_t>(at.line - 1); i < lines.size(); ++i) {
    if (!text.empty() && lines[i].find_first_not_of(' ') < indent) break;
    absl::StrAppend(&text, absl::ClippedSubstr(lines[i], indent), "\n");
  }
  absl::StripTrailingAsciiWhitespace(&text);
  return text;
}

void Translation::Report(Finding::Kind kind, const Location& at, absl::string_view text) {
  findings.insert({at.file == nullptr ? request_.file : *at.file, at.line, kind, Printable(text)});
}

void Translation::NoteOnce(const Location& at, const std::string& text) {
  if (noted_.emplace(at.file, text).second) Note(at, text);
}

Value Get(const Value& map, absl::string_view key) {
  const Value* value = map.Find(key);
  return value == nullptr ? Value().At(map.at()) : *value;
}

std::vector<Value> ItemsOf(const Value& value) {
  if (value.is_null()) return {};
  return value.is_list() ? value.items() : std::vector<Value>{value};
}

const std::vector<Value::Member>& MembersOf(const Value& value, absl::string_view what,
                                            Problems& problems) {
  if (!value.is_map() && !value.is_null()) {
    problems.push_back(
        Problem(value.at(), absl::StrCat(what, " is ", value.KindName(), ", and not a map")));
  }
  return value.members();
}

void CheckKeys(const Value& map, absl::string_view known, absl::string_view what,
               Problems& problems) {
  for (const Value::Member& member : MembersOf(map, what, problems)) {
    if (IsAmong(member.key, known)) continue;
    problems.push_back(
        Problem(member.at, absl::StrCat(Quote(member.key), " of ", what, " has no translation")));
  }
}

bool IsAmong(absl::string_view word, absl::string_view words) {
  return !word.empty() && !absl::StrContains(word, ' ') &&
         absl::StrContains(absl::StrCat(" ", words, " "), absl::StrCat(" ", word, " "));
}

Node Copy(const Value& value) {
  if (value.is_null()) return {};
  if (value.is_bool()) return Node::Word(value.text());
  if (value.is_text()) return Node::Of(Text(value.text()));
  Node node;
  for (const Value& item : value.items()) node.Add(Copy(item));
  for (const Value::Member& member : value.members()) node.Set(member.key, Copy(member.value));
  return node;
}

std::string VariableName(absl::string_view text) {
  std::string name(text);
  std::ranges::replace_if(
      name, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  return name.empty() || absl::ascii_isdigit(name[0]) ? "_" + name : name;
}

std::string ClaimName(absl::string_view text, std::set<std::string>& taken) {
  constexpr size_t kLongest = 58;  // Leaves room for a number.
  std::string base;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || c == '_' || (c == '-' && !base.empty())) {
      base.push_back(c);
    } else if (!base.empty() && base.back() != '-') {
      base.push_back('-');
    }
  }
  base.resize(std::min(base.size(), kLongest));
  while (base.ends_with('-')) base.pop_back();
  if (base.empty()) base = "job";
  std::string name = base;
  for (int number = 2; !taken.insert(name).second; ++number) name = absl::StrCat(base, "-", number);
  return name;
}

std::string StemOf(const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1);
  return name.substr(0, name.rfind('.'));
}

}  // namespace buildml::importer
