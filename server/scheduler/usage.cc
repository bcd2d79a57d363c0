#include "server/scheduler/usage.h"

#include <algorithm>

namespace buildml::server {

void Usage::Charge(const v1::JobSpec& spec, int sign) {
  for (const std::string& scope : {spec.scope(), std::string()}) {
    const auto entry = used_.try_emplace({spec.repository(), scope}).first;
    entry->second.millicpus += sign * spec.requirements().millicpus();
    entry->second.devices += int64_t{sign} * spec.requirements().accelerator().count();
    if (entry->second.millicpus == 0 && entry->second.devices == 0) used_.erase(entry);
  }
}

double Usage::Fraction(const std::string& repository, const std::string& scope) const {
  const auto found = used_.find(std::pair(repository, scope));
  if (found == used_.end()) return 0;
  const auto ratio = [](int64_t used, int64_t all) {
    return static_cast<double>(used) / static_cast<double>(std::max<int64_t>(all, 1));
  };
  return std::max(ratio(found->second.millicpus, capacity_.millicpus),
                  ratio(found->second.devices, capacity_.devices));
}

}  // namespace buildml::server
