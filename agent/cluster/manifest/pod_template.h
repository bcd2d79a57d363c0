// The operator's Pod template, from which every Pod of a pool starts.

#ifndef AGENT_CLUSTER_MANIFEST_POD_TEMPLATE_H_
#define AGENT_CLUSTER_MANIFEST_POD_TEMPLATE_H_

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml::agent {

// The start of the names of the volumes that buildml adds.
inline constexpr char kOwnVolumePrefix[] = "buildml-";

// Whether a job with the capability could get out of its container, or listen to the agent's
// network. No template and no setting may give it.
bool ReachesPastJob(absl::string_view capability);

// A checked PodTemplateSpec. Copies share it.
class PodTemplate {
 public:
  // The empty template.
  PodTemplate();

  // Parses YAML or JSON, which may also be a whole Pod or PodTemplate. Every fault is a
  // "file:line:column: …" line of the kInvalidArgument that comes back.
  static absl::StatusOr<PodTemplate> Parse(absl::string_view text, const std::string& file);

  // Both are objects.
  const nlohmann::json& metadata() const;
  const nlohmann::json& spec() const;
  // The entries of that name, or null in JSON.
  const nlohmann::json& container(absl::string_view name) const;
  const nlohmann::json& volume(absl::string_view name) const;

 private:
  std::shared_ptr<const nlohmann::json> document_;
};

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_POD_TEMPLATE_H_
