// Dependency files, in the form that compilers write for make and Ninja.

#ifndef LAUNCHER_PARSE_DEPENDENCIES_H_
#define LAUNCHER_PARSE_DEPENDENCIES_H_

#include <optional>
#include <string>

#include "launcher/parse/words.h"

namespace buildml::launcher {

// The files that the first rule of `text` depends on. Nothing if `text` has no rule.
std::optional<Words> ParseDependencies(absl::string_view text);

// `name` as make reads it.
std::string QuoteForMake(absl::string_view name);

// A rule by which `targets`, which are quoted already, depend on `files`. With `empty_rules`, each
// file after the first is also a target of its own, so that make goes on once it is deleted.
std::string RenderDependencies(const Words& targets, const Words& files, bool empty_rules);

}  // namespace buildml::launcher

#endif  // LAUNCHER_PARSE_DEPENDENCIES_H_
