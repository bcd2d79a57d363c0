// A workflow's `on`: its events, and the inputs that it takes.

#ifndef CLIENT_IMPORT_GITHUB_TRIGGERS_H_
#define CLIENT_IMPORT_GITHUB_TRIGGERS_H_

#include "client/import/github_contexts.h"
#include "client/import/node.h"
#include "client/import/translation.h"

namespace buildml::importer {

// The parameter by which a workflow that events start too can tell that it was called.
inline constexpr char kCalledParam[] = "was_called";

// Returns the pipeline's `on`, and fills in the `inputs` and `params` of `workflow`.
Node TranslateTriggers(const Value& on, Workflow& workflow, Translation& translation,
                       Problems& problems);

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_GITHUB_TRIGGERS_H_
