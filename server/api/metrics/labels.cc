#include "server/api/metrics/labels.h"

#include "absl/strings/str_join.h"
#include "common/base/text.h"

namespace buildml::server {

Labels LabelBudget::Admit(Labels labels) {
  constexpr size_t kLongestValue = 200;
  for (auto& [name, value] : labels) value = Printable(value.substr(0, kLongestValue));
  const absl::MutexLock lock(&mutex_);
  if (admitted_.size() < most_) admitted_.insert(labels);
  if (admitted_.contains(labels)) return labels;
  for (auto& [name, value] : labels) value = "other";
  return labels;
}

Labels HostKind(const v1::Requirements& requirements) {
  const std::string& accelerator = requirements.accelerator().kind();
  return {
      {"arch", requirements.arch()},
      {"accelerator", accelerator.empty() ? "none" : accelerator},
      {"pool", requirements.pools().empty() ? "any" : absl::StrJoin(requirements.pools(), ",")}};
}

Labels WithLabel(Labels labels, const std::string& name, const std::string& value) {
  labels[name] = value;
  return labels;
}

}  // namespace buildml::server
