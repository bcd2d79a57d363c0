// Term, the tree of an expression: as another CI system wrote it, or as buildml will read it.

#ifndef CLIENT_IMPORT_TERM_H_
#define CLIENT_IMPORT_TERM_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "common/pipeline/diagnostics.h"

namespace buildml::importer {

using pipeline::Location;

struct Term {
  enum class Kind {
    kNull,
    kBool,
    kNumber,
    kText,
    kRegex,
    kList,
    kReference,  // `path` starts with the context.
    kIndex,      // operands[0][operands[1]], where the text "*" selects every item.
    kNot,
    kOperator,  // `text` is "&&", "||" or a comparison.
    kCall,
    kConcat,
    kProblem,  // A part that has no translation. `text` says why, and `at` where.
  };
  // The values that a term can have, as bits.
  enum Types { kMayBeNull = 1, kMayBeBool = 2, kMayBeText = 4, kAnything = 15 };

  bool is(Kind wanted) const { return kind == wanted; }
  bool is_literal() const { return kind <= Kind::kText; }
  // Whether it is a literal that a condition takes as true, or as false.
  bool is_true() const;
  bool is_false() const { return is_literal() && !is_true(); }
  bool Reads(absl::string_view context) const {
    return kind == Kind::kReference && path[0] == context;
  }

  Kind kind = Kind::kNull;
  std::string text;
  std::vector<std::string> path;
  std::vector<Term> operands;
  // The rest describe a reference.
  int types = kAnything;
  bool trusted = false;    // Only the file's author chooses its text, so a script may hold it.
  bool is_number = false;  // Its 0 is false in a condition, though buildml holds it as text.
  Location at;
};

// These functions build terms, and work out at once whatever depends only on literals. They do so
// by GitHub's rules, under which case does not count.
Term Bool(bool truth);
Term Text(absl::string_view text);
Term Reference(std::vector<std::string> path, int types, bool trusted = false);
Term Variable(const std::string& name);  // `env.NAME`
Term Secret(absl::string_view name);
Term Problem(const Location& at, std::string why);
Term Not(Term term);
Term And(Term left, Term right);
Term Or(Term left, Term right);
Term Compare(absl::string_view comparison, Term left, Term right);
Term Call(const std::string& function, std::vector<Term> arguments);
Term Concat(std::vector<Term> parts);
Term Index(Term whole, Term key);
// `if_true` must be a value that counts as true.
Term Choose(Term condition, Term if_true, Term if_false);

// The term for a place where only its truth counts.
Term AsCondition(const Term& term);
Term AsBool(const Term& term);
// The term with null as empty text, since buildml leaves out a key whose value is null.
Term AsText(Term term);

// Builds `term` again, with each reference that `replace` has a value for replaced.
using Replacer = std::function<std::optional<Term>(const Term& reference)>;
Term Substitute(const Term& term, const Replacer& replace);
// Builds a term of the kind of `model` from other operands.
Term Rebuild(const Term& model, std::vector<Term> operands);

void Visit(const Term& term, const std::function<void(const Term&)>& visit);
bool Reads(const Term& term, absl::string_view context);
bool CallsStatus(const Term& term);
// Whether only a step can evaluate it, since it reads variables, secrets or other steps.
bool NeedsStep(const Term& term);
// A condition that needs no step, and that is true wherever `condition` is.
Term WhereItMayHold(const Term& condition);
int TypesOf(const Term& term);  // The bits of Term::Types.
bool IsNeverEmpty(const Term& term);
bool MayBeListOrMap(const Term& term);
// Whether buildml lets a script hold it.
bool IsTrusted(const Term& term);

// The parts of a concatenation, or the term itself.
std::vector<Term> PartsOf(const Term& term);
// Cuts the term at each of `separators` in its literal text. Drops blanks around and between items.
std::vector<Term> Split(const Term& term, absl::string_view separators);
// The term's text, with `stand_in` for each part that is not a literal.
std::string Sketch(const Term& term, absl::string_view stand_in);

// The term in buildml's syntax: as one expression, and as a value with "${{ }}" where needed.
std::string ToExpression(const Term& term);
std::string ToTemplate(const Term& term);

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_TERM_H_
