// The variables that one script has over its job's.

#ifndef AGENT_RUNNERS_SUPERVISOR_SCRIPT_VARIABLES_H_
#define AGENT_RUNNERS_SUPERVISOR_SCRIPT_VARIABLES_H_

#include <map>
#include <string>

#include "absl/strings/string_view.h"

namespace buildml::agent {

// The file in the control folder that exports what the steps so far have passed on, for a debug
// shell.
inline constexpr char kPassedOnFile[] = "passed-on";

struct ScriptVariables {
  // Sets them in a whole environment.
  void ApplyTo(std::map<std::string, std::string>& environment) const;
  // A shell script that exports them.
  std::string Exports() const;

  std::map<std::string, std::string> values;
  // The folders that go before those of PATH, with ":" between them.
  std::string path;
};

// Shell commands that take in kPassedOnFile from `control`, if it is there.
std::string SourcePassedOn(const std::string& control);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SUPERVISOR_SCRIPT_VARIABLES_H_
