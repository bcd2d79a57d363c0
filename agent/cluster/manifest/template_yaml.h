// From the text of a Pod template to JSON, with the place of each value in its file.

#ifndef AGENT_CLUSTER_MANIFEST_TEMPLATE_YAML_H_
#define AGENT_CLUSTER_MANIFEST_TEMPLATE_YAML_H_

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace buildml::agent {

// The faults of one template. A value is named by its path, such as "spec.containers[0].name".
class TemplateFaults {
 public:
  explicit TemplateFaults(std::string file) : file_(std::move(file)) {}

  // Records where the value at `path` is. Both count from 0.
  void Place(const std::string& path, int line, int column) { places_[path] = {line, column}; }
  // Makes the paths that Add takes start at the file's top-level `key`.
  void Enter(std::string key) { top_ = std::move(key); }
  void Add(const std::string& path, absl::string_view message);
  // Has a "file:line:column: …" line for each fault.
  absl::Status status() const;

 private:
  std::string file_;
  std::string top_;
  std::map<std::string, std::pair<int, int>> places_;
  std::vector<std::string> lines_;
};

// Types values as kubectl does, but keeps as text what can only be text, such as a label's value.
// Leaves out keys without a value.
nlohmann::json ReadTemplateYaml(absl::string_view text, TemplateFaults& faults);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_TEMPLATE_YAML_H_
