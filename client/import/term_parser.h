// The syntax of GitHub's expressions and of Buildkite's conditions, which differ little.

#ifndef CLIENT_IMPORT_TERM_PARSER_H_
#define CLIENT_IMPORT_TERM_PARSER_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/import/term.h"

namespace buildml::importer {

enum class Dialect { kGitHub, kBuildkite };

// Parses one expression. Nothing is worked out, and no name is checked.
absl::StatusOr<Term> ParseTerm(absl::string_view text, Dialect dialect);

// Parses text with GitHub's "${{ }}" in it. One expression alone gives that expression.
absl::StatusOr<Term> ParseTemplate(absl::string_view text);

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_TERM_PARSER_H_
