#include "agent/cluster/manifest/cache_copies.h"

#include "absl/strings/str_cat.h"
#include "agent/cluster/manifest/json_items.h"
#include "common/api/cache_folder.h"

namespace buildml::agent {

CacheCopies ChooseCacheCopies(const PodSettings& settings, const v1::JobSpec& spec,
                              const std::set<std::string>& in_use) {
  CacheCopies copies;
  if (settings.cache_volume.empty()) return copies;
  v1::HostCache cache;
  cache.set_repository(spec.repository());
  cache.set_scope(spec.scope());
  for (const auto& [name, path] : spec.caches()) {
    cache.set_name(name);
    const std::string folder = CacheFolderName(cache);
    int number = 0;
    while (in_use.contains(absl::StrCat(folder, "/", number))) ++number;
    copies[name] = absl::StrCat(folder, "/", number);
  }
  return copies;
}

CacheCopies ReadCacheCopies(const nlohmann::json& pod) {
  const nlohmann::json& annotations = MemberOf(MemberOf(pod, "metadata"), "annotations");
  return ReadLabelMap(nlohmann::json::parse(TextMember(annotations, kCacheCopiesAnnotation),
                                            nullptr, /*allow_exceptions=*/false));
}

}  // namespace buildml::agent
