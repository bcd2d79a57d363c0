// Step, one of the steps of a job that is being made.

#ifndef CLIENT_IMPORT_STEP_H_
#define CLIENT_IMPORT_STEP_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "client/import/node.h"
#include "client/import/term.h"
#include "client/import/translation.h"

namespace buildml::importer {

// The start of the name of each step that marks something without a translation.
inline constexpr char kTodoMark[] = "TODO(import)";

// Named terms, in the order in which they were first set.
class Variables {
 public:
  void Set(const std::string& name, Term value);
  const Term* Find(absl::string_view name) const;
  // The named term, or null.
  Term Get(absl::string_view name) const;
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<std::pair<std::string, Term>> entries_;
};

struct Step {
  Term name;
  std::string id;
  Term condition = Bool(true);
  Term run;  // Text that holds only trusted terms.
  Variables env;
  Term timeout;
  Term working_directory;
  Term allow_failure;
  std::string comment;
};

// A step that calls the helper with `arguments`, which are the shell's words.
Step HelperStep(absl::string_view name, absl::string_view arguments);

// The first step of every job, which installs the helper. `arguments` are the shell's words.
Step StartStep(const Translation& translation, absl::string_view arguments);

// A step that says what `problems` are and fails. They are reported too.
Step TodoStep(const Problems& problems, Translation& translation);

// `steps.ID.outcome`
Term OutcomeOf(const std::string& id);

Node EnvNode(const Variables& env);
// The value of `steps`. The secrets that they read are recorded.
Node StepsNode(const std::vector<Step>& steps, Translation& translation);
// The last step of a job that uploads artifacts, and its `outputs`.
Step KeepArtifactsStep();
Node ArtifactOutputs();

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_STEP_H_
