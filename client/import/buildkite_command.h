// From a command step of Buildkite's to the keys of a job.

#ifndef CLIENT_IMPORT_BUILDKITE_COMMAND_H_
#define CLIENT_IMPORT_BUILDKITE_COMMAND_H_

#include "client/import/buildkite_values.h"
#include "client/import/node.h"
#include "client/import/translation.h"

namespace buildml::importer {

struct CommandJob {
  Node body;  // Absent if the step is not for Linux.
  bool uploads = false;
  bool downloads = false;
};

// `pipeline` is the file's root, whose `agents` apply too. `problems` become a failing first step.
CommandJob TranslateCommand(const Value& step, const Value& pipeline, Problems problems,
                            BuildkiteValues& values, Translation& translation);

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_BUILDKITE_COMMAND_H_
