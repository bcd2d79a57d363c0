// From a Buildkite pipeline to one of buildml's.

#ifndef CLIENT_IMPORT_BUILDKITE_H_
#define CLIENT_IMPORT_BUILDKITE_H_

#include "absl/status/status.h"
#include "client/import/translation.h"

namespace buildml::importer {

// Adds a draft for `root`, which is a list of steps or a map with one.
absl::Status TranslateBuildkite(const Value& root, Translation& translation);

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_BUILDKITE_H_
