#include "client/import/node.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"

namespace buildml::importer {
namespace {

constexpr size_t kWidth = 100;

bool HasControl(absl::string_view text, absl::string_view allowed = "") {
  return std::ranges::any_of(
      text, [allowed](char c) { return absl::ascii_iscntrl(c) && !absl::StrContains(allowed, c); });
}

bool CanBePlain(const std::string& text, bool in_flow) {
  const std::string lower = absl::AsciiStrToLower(text);
  if (text.empty() || lower == "null" || lower == "true" || lower == "false" || lower == "<<") {
    return false;
  }
  // Outside quotes, buildml takes some characters that look like ASCII for mistakes.
  return !absl::StrContains("-?:,[]{}#&*!|>'\"%@`~ ", text[0]) &&
         std::ranges::all_of(text, absl::ascii_isascii) && text.back() != ' ' &&
         text.back() != ':' && !absl::StrContains(text, ": ") && !absl::StrContains(text, " #") &&
         !HasControl(text) && (!in_flow || text.find_first_of(",[]{}?:") == std::string::npos);
}

std::string OneLine(const std::string& text, bool in_flow) {
  if (CanBePlain(text, in_flow)) return text;
  if (!HasControl(text) && text.find_first_of("\"\\") != std::string::npos) {
    return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "''"}}), "'");
  }
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '\n') {
      quoted += "\\n";
    } else if (absl::ascii_iscntrl(c)) {
      absl::StrAppendFormat(&quoted, "\\x%02x", c);
    } else {
      if (c == '"' || c == '\\') quoted.push_back('\\');
      quoted.push_back(c);
    }
  }
  return quoted + "\"";
}

bool CanBeBlock(const std::string& text) {
  const absl::string_view body = absl::StripSuffix(text, "\n");
  return absl::StrContains(text, '\n') && !body.empty() && !absl::ascii_isspace(body.front()) &&
         !absl::ascii_isspace(body.back()) && !HasControl(text, "\n\t");
}

// The node within brackets on one line, or nullopt if it would not read well so.
std::optional<std::string> Flow(const Node& node, int depth) {
  if (node.kind == Node::Kind::kWord) return node.text;
  if (node.kind == Node::Kind::kText) {
    if (absl::StrContains(node.text, '\n') || absl::StrContains(node.text, "${{")) {
      return std::nullopt;
    }
    return OneLine(node.text, /*in_flow=*/true);
  }
  if (depth == 0) return std::nullopt;
  const bool is_map = node.kind == Node::Kind::kMap;
  std::string text;
  for (const Node& child : node.children) {
    const std::optional<std::string> inner = Flow(child, depth - 1);
    if (!inner || !child.comment.empty()) return std::nullopt;
    absl::StrAppend(&text, text.empty() ? "" : ", ", is_map ? OneLine(child.key, true) + ": " : "",
                    *inner);
  }
  return is_map ? absl::StrCat("{", text, "}") : absl::StrCat("[", text, "]");
}

class YamlWriter {
 public:
  std::string Write(const Node& root) {
    Comment(root, 0);
    Children(root, 0, "");
    return std::move(out_);
  }

 private:
  void Comment(const Node& node, size_t indent) {
    if (node.comment.empty()) return;
    for (const absl::string_view line : absl::StrSplit(node.comment, '\n')) {
      absl::StrAppend(&out_, std::string(indent, ' '), line.empty() ? "#" : "# ", Printable(line),
                      "\n");
    }
  }

  // `first` is the start of the first line, if the node is an item of a list.
  void Children(const Node& node, size_t indent, const std::string& first) {
    const bool are_jobs = indent == 2 && node.key == "jobs";
    for (const Node& child : node.children) {
      const bool is_first = &child == &node.children.front();
      const bool is_section = indent == 0 && !child.children.empty();
      if (!is_first && (are_jobs || is_section)) out_ += "\n";
      Comment(child, indent);
      const std::string start = is_first && !first.empty() ? first : std::string(indent, ' ');
      const bool is_block = indent == 0 || are_jobs || node.key == "steps" || child.key == "steps";
      if (node.kind == Node::Kind::kMap) {
        Value(child, absl::StrCat(start, OneLine(child.key, false), ":"), indent, is_block);
      } else {
        Value(child, start + "-", indent, is_block);
      }
    }
  }

  void Value(const Node& node, const std::string& start, size_t indent, bool is_block) {
    if (node.kind == Node::Kind::kText && CanBeBlock(node.text)) {
      absl::StrAppend(&out_, start, node.text.back() == '\n' ? " |\n" : " |-\n");
      for (const absl::string_view line :
           absl::StrSplit(absl::StripSuffix(node.text, "\n"), '\n')) {
        absl::StrAppend(&out_, std::string(line.empty() ? 0 : indent + 2, ' '), line, "\n");
      }
    } else if (node.children.empty()) {
      absl::StrAppend(&out_, start, " ",
                      node.kind == Node::Kind::kWord ? node.text : OneLine(node.text, false), "\n");
    } else if (const std::optional<std::string> flow = Flow(node, is_block ? 0 : 2);
               flow && start.size() + flow->size() < kWidth) {
      absl::StrAppend(&out_, start, " ", *flow, "\n");
    } else if (start.back() == '-') {
      Children(node, indent + 2, start + " ");
    } else {
      absl::StrAppend(&out_, start, "\n");
      Children(node, indent + 2, "");
    }
  }

  std::string out_;
};

}  // namespace

Node Node::Word(absl::string_view word) { return {.kind = Kind::kWord, .text = std::string(word)}; }

Node Node::Scalar(absl::string_view text) {
  return {.kind = Kind::kText, .text = std::string(text)};
}

Node Node::Of(const Term& term) {
  if (term.is(Term::Kind::kNull)) return {};
  return term.is(Term::Kind::kBool) ? Word(term.text) : Scalar(ToTemplate(term));
}

Node Node::Condition(const Term& term) {
  const Term condition = AsCondition(term);
  if (condition.is_literal()) return condition.is_true() ? Node() : Word("false");
  const std::string text = ToExpression(condition);
  return Scalar(absl::StrContains(text, "${{") ? absl::StrCat("${{ ", text, " }}") : text);
}

Node Node::ListOf(const std::vector<Term>& terms) {
  Node list;
  for (const Term& term : terms) list.Add(Of(term));
  return list;
}

Node& Node::Set(absl::string_view name, Node value) {
  if (!value.present()) return *this;
  kind = Kind::kMap;
  value.key = std::string(name);
  if (Node* old = Find(name)) {
    *old = std::move(value);
  } else {
    children.push_back(std::move(value));
  }
  return *this;
}

Node& Node::Add(Node item) {
  if (!item.present()) return *this;
  kind = Kind::kList;
  item.key.clear();
  children.push_back(std::move(item));
  return *this;
}

Node* Node::Find(absl::string_view name) {
  const auto found =
      std::ranges::find_if(children, [name](const Node& child) { return child.key == name; });
  return found == children.end() ? nullptr : &*found;
}

std::string WriteYaml(const Node& root) { return YamlWriter().Write(root); }

}  // namespace buildml::importer
