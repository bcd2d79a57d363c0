// Node, a part of the YAML file that is being written.

#ifndef CLIENT_IMPORT_NODE_H_
#define CLIENT_IMPORT_NODE_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "client/import/term.h"

namespace buildml::importer {

struct Node {
  enum class Kind { kAbsent, kWord, kText, kList, kMap };

  // A scalar that is written as it is, such as `true` or `{}`.
  static Node Word(absl::string_view word);
  // A scalar that is quoted where YAML needs that. buildml evaluates any "${{ }}" in it.
  static Node Scalar(absl::string_view text);
  // The term as a value. Null gives an absent node.
  static Node Of(const Term& term);
  // The term as the value of an `if`. A condition that is always true gives an absent node.
  static Node Condition(const Term& term);
  static Node ListOf(const std::vector<Term>& terms);

  // Set makes this node a map, and Add a list. Both ignore an absent node, so a map or a list that
  // gets nothing stays absent.
  Node& Set(absl::string_view name, Node value);
  Node& Add(Node item);
  Node* Find(absl::string_view name);
  bool present() const { return kind != Kind::kAbsent; }

  Kind kind = Kind::kAbsent;
  std::string text;
  std::vector<Node> children;
  std::string key;      // Its key, if its parent is a map.
  std::string comment;  // Lines to write above it.
};

// The text of the map `root`, with a blank line around each top-level section and each job.
std::string WriteYaml(const Node& root);

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_NODE_H_
