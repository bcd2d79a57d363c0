// Keeping a folder out of the source that runs take, through .gitignore.

#ifndef CLIENT_TREE_IGNORE_FILE_H_
#define CLIENT_TREE_IGNORE_FILE_H_

#include <string>

#include "absl/status/status.h"
#include "client/tree/pipeline_file.h"

namespace buildml::client {

// Whether git ignores the folder `name` in the current folder, and tracks nothing in it. Outside
// git, only a line for it in the current folder's .gitignore counts.
bool IsIgnoredFolder(const PipelineFile& file, const std::string& name);

// Adds a line for the folder `name` to the .gitignore in `parent`, which is made if it is missing.
absl::Status IgnoreFolder(const Path& parent, const std::string& name);

}  // namespace buildml::client

#endif  // CLIENT_TREE_IGNORE_FILE_H_
