// The actions that the importer knows.

#ifndef CLIENT_IMPORT_GITHUB_ACTIONS_H_
#define CLIENT_IMPORT_GITHUB_ACTIONS_H_

#include "absl/strings/string_view.h"

namespace buildml::importer {

// Each text is a list of words, but `command` and `remark`. Names are in lower case.
struct KnownAction {
  absl::string_view names;
  // The helper's command that does its work. Empty: it becomes no step.
  absl::string_view command;
  absl::string_view inputs;   // The helper gets these as INPUT_ variables.
  absl::string_view ignored;  // These change nothing that matters here. "*" stands for all.
  absl::string_view outputs;
  absl::string_view tools;
  absl::string_view remark;  // How it differs, or why it is left out.
};

// Finds an action by its OWNER/NAME, in lower case and without a version. Null if it is unknown.
const KnownAction* FindAction(absl::string_view name);

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_GITHUB_ACTIONS_H_
