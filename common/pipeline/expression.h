// The syntax of `${{ }}`.

#ifndef COMMON_PIPELINE_EXPRESSION_H_
#define COMMON_PIPELINE_EXPRESSION_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/value.h"

namespace buildml::pipeline {

inline constexpr absl::string_view kExpressionStart = "${{";

enum class Context : uint8_t {
  kMatrix,
  kParams,
  kNeeds,
  kEvent,
  kJob,
  kRun,
  kGit,
  kSteps,
  kEnv,
  kSecrets
};

// A name such as `needs.build.outputs.version`. The parser has checked that the path has the
// context's shape, and that it exists if the context's properties are fixed.
struct Reference {
  // The context and the first `length` parts of the path, such as "needs.build" for a `length` of
  // 1.
  std::string Spelling(size_t length = std::string::npos) const;
  // Whether the path stops short of a single value, as `needs` and `needs.build.outputs` do. Bare
  // `matrix` is a value.
  bool is_partial() const;
  // An error unless the path has its context's shape, or is partial.
  absl::Status Check() const;

  Context context = Context::kMatrix;
  std::vector<std::string> path;
};

enum class Operation : uint8_t {
  kLiteral,
  kReference,
  kPartialReference,  // Its path may be empty.
  kAlways,
  kSuccess,
  kFailure,
  kCancelled,
  kList,
  kNot,
  kAnd,
  kOr,
  kEqual,
  kLess,
  kAtMost,
  kGreater,
  kAtLeast,
  kIndex,   // `a[b]`, and `a.b` where that is no part of a reference.
  kFilter,  // `a.*`
  kCase,
  kFormat,
  kContains,
  kStartsWith,
  kEndsWith,
  kDate,
  kDigest,
  kHashFiles,
  kJoin,
  kReplace,
  kFromJson,
  kToJson,
};

// The name of a function, or the sign of an operator that has two sides. Otherwise empty.
absl::string_view NameOf(Operation operation);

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

// Parses the text that FillIn made into a template of one expression, or into unknown after an
// error.
Value ParseFilledIn(absl::string_view text, Diagnostics& diagnostics, const Location& at = {});

// Whether an expression, apart from its operands, is a whole or partial reference to `context`.
bool Reads(const Expression& expression, Context context);

// Whether the operation is always(), success(), failure() or cancelled().
bool IsStatusFunction(Operation operation);
// Whether any expression in `value` calls a status function.
bool ChecksStatus(const Value& value);
// A result of ParseCondition as `success() && CONDITION`, unless it calls a status function.
Value WithImplicitSuccess(const Value& condition);

// Calls `visit` for every expression in `value`, and every one inside those.
void ForEachExpression(const Value& value,
                       const std::function<void(const Expression&, const Location&)>& visit);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_EXPRESSION_H_
