// GitHub's `==`, which turns values of different types into numbers, in terms of buildml's, which
// compares text.

#ifndef CLIENT_IMPORT_GITHUB_EQUALITY_H_
#define CLIENT_IMPORT_GITHUB_EQUALITY_H_

#include <optional>

#include "client/import/term.h"

namespace buildml::importer {

struct Equality {
  Term holds;
  bool mixes_types = false;  // One side is a boolean and the other is text such as 'true'.
};

// `value == literal`, or nullopt if buildml's own comparison is as close as can be.
std::optional<Equality> GitHubEquality(const Term& value, const Term& literal);

// `value` as GitHub keeps it in a variable or an output, where a boolean is text.
Term AsStored(Term value);

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_GITHUB_EQUALITY_H_
