// From a GitHub Actions workflow, and those that it calls, to pipelines.

#ifndef CLIENT_IMPORT_GITHUB_H_
#define CLIENT_IMPORT_GITHUB_H_

#include "absl/status/status.h"
#include "client/import/translation.h"

namespace buildml::importer {

// Adds a draft for the workflow `root`, and one for each workflow that it calls.
absl::Status TranslateWorkflow(const Value& root, Translation& translation);

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_GITHUB_H_
