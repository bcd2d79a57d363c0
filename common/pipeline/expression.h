// The syntax of `${{ }}`.

#ifndef COMMON_PIPELINE_EXPRESSION_H_
#define COMMON_PIPELINE_EXPRESSION_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

inline constexpr absl::string_view kExpressionStart = "${{";

enum class Context : uint8_t { kMatrix, kParams, kNeeds, kEvent, kJob, kRun, kGit };

// A name such as `needs.build.outputs.version`. The parser has checked that the path has the
// context's shape, and that it exists if the context's properties are fixed.
struct Reference {
  // The context and the first `length` parts of the path, such as "needs.build" for a `length` of
  // 1.
  std::string Spelling(size_t length = std::string::npos) const;

  Context context = Context::kMatrix;
  std::vector<std::string> path;
};

enum class Operation : uint8_t {
  kLiteral,
  kReference,
  kAlways,
  kSuccess,
  kFailure,
  kCancelled,
  kList,
  kNot,
  kAnd,
  kOr,
  kEqual,
  kFormat,
  kContains,
  kStartsWith,
  kEndsWith,
  kDate,
  kDigest,
  kHashFiles,
};

struct Expression {
  Operation operation = Operation::kLiteral;
  Value literal;
  Reference reference;
  std::vector<Expression> operands;
};

// A parsed string with "${{ }}" in it: literal text alternating with expressions.
struct Template {
  struct Piece {
    std::string text_before;
    Expression expression;
    std::string source;
    Location at;
  };

  // Whether the template is one expression and nothing else, and so keeps that expression's type.
  bool whole() const {
    return pieces.size() == 1 && pieces[0].text_before.empty() && text_after.empty();
  }

  std::vector<Piece> pieces;
  std::string text_after;
};

// Parses `text` into a template, or into unknown after an error. `starts` begins with the place in
// the file of each "${{" in `text`; where it runs out, errors are at `at`.
Value ParseTemplate(absl::string_view text, const Location& at, absl::Span<const Location> starts,
                    Diagnostics& diagnostics);

// Parses an `if`, where "${{ }}" is optional, into a boolean or a template of one expression. An
// absent `if` is true.
Value ParseCondition(const Value& value, Diagnostics& diagnostics);

// Whether the operation is always(), success(), failure() or cancelled().
bool IsStatusFunction(Operation operation);
// Whether any expression in `value` calls a status function.
bool ChecksStatus(const Value& value);

// Calls `visit` for every expression in `value`, and every one inside those.
void ForEachExpression(const Value& value,
                       const std::function<void(const Expression&, const Location&)>& visit);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_EXPRESSION_H_
