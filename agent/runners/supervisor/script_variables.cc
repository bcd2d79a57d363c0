#include "agent/runners/supervisor/script_variables.h"

#include "absl/strings/str_cat.h"
#include "common/base/shell.h"

namespace buildml::agent {

void ScriptVariables::ApplyTo(std::map<std::string, std::string>& environment) const {
  for (const auto& [name, value] : values) environment[name] = value;
  if (path.empty()) return;
  std::string& whole = environment["PATH"];
  whole = whole.empty() ? path : absl::StrCat(path, ":", whole);
}

std::string ScriptVariables::Exports() const {
  std::string text;
  for (const auto& [name, value] : values) {
    // "command" keeps the shell from exiting if the name is one of its read-only variables.
    absl::StrAppend(&text, "command export ", name, "=", ShellQuoted(value), "\n");
  }
  if (!path.empty()) {
    absl::StrAppend(&text, "export PATH=", ShellQuoted(path), "\"${PATH:+:$PATH}\"\n");
  }
  return text;
}

std::string SourcePassedOn(const std::string& control) {
  const std::string file = ShellQuoted(absl::StrCat(control, "/", kPassedOnFile));
  return absl::StrCat("[ ! -e ", file, " ] || . ", file, "; ");
}

}  // namespace buildml::agent
