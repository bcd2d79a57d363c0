// The variables that make a job's compilers use the compiler cache.

#ifndef AGENT_COMPILE_VARIABLES_H_
#define AGENT_COMPILE_VARIABLES_H_

#include <map>
#include <string>
#include <vector>

#include "agent/state/job.h"

namespace buildml::agent {

// An entry for the front of a variable that is a list, whose other entries are to stay.
struct ListEntry {
  // The list `rest`, which may be empty, with this entry in front.
  std::string Before(const std::string& rest) const {
    return rest.empty() ? value : value + separator + rest;
  }

  std::string name;
  std::string value;
  char separator = ':';
};

struct CompileVariables {
  // These replace an image's variables of the same names. None is a secret.
  std::map<std::string, std::string> values;
  std::vector<ListEntry> list_entries;
};

// The variables of a job that sees its compile folder at `mount`. Empty without `compile`.
CompileVariables CompileVariablesAt(const Job& job, const Path& mount);

// The most compilers that the job runs at once.
int CompileSlots(const Job& job);

// Whether the job's Bazel is to use the cache without being told to. A job declines by setting
// BAZELRC in its `env`.
bool ConfiguresBazel(const Job& job);

}  // namespace buildml::agent

#endif  // AGENT_COMPILE_VARIABLES_H_
