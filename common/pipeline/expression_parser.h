// From the text of one expression to its tree.

#ifndef COMMON_PIPELINE_EXPRESSION_PARSER_H_
#define COMMON_PIPELINE_EXPRESSION_PARSER_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/pipeline/expression.h"
#include "common/pipeline/expression_names.h"

namespace buildml::pipeline {

struct ParsedExpression {
  absl::StatusOr<Expression> expression;
  // The text that was not read, also after an error.
  absl::string_view rest;
  int terms = 0;
};

// Parses an expression and then the token `end` or, if that is empty, the end of the text.
ParsedExpression ParseExpression(absl::string_view text, absl::string_view end,
                                 int most_terms = kMostTerms);

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_EXPRESSION_PARSER_H_
