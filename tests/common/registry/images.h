// Names, logins and manifests for tests.

#ifndef TESTS_COMMON_REGISTRY_IMAGES_H_
#define TESTS_COMMON_REGISTRY_IMAGES_H_

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/registry/documents.h"
#include "common/registry/registry.h"
#include "tests/support/testing.h"

namespace buildml::registry {

inline constexpr char kPassword[] = "open-sesame";

inline ImageReference Image(const std::string& text) {
  return testing::Ok(ImageReference::Parse(text));
}

inline v1::RegistryLogin Login(const std::string& prefix, const std::string& password = kPassword) {
  v1::RegistryLogin login;
  login.set_prefix(prefix);
  login.set_username("ci");
  login.set_password(password);
  return login;
}

// A descriptor of `bytes`. `more` is further members, each after a comma.
inline std::string Entry(const std::string& type, const std::string& bytes,
                         const std::string& more = "") {
  return absl::StrCat(R"({"mediaType": ")", type, R"(", "digest": ")", DigestOf(bytes),
                      R"(", "size": )", bytes.size(), more, "}");
}

inline std::string LayerEntry(const std::string& bytes) {
  return Entry("application/vnd.oci.image.layer.v1.tar", bytes);
}

inline std::string ImageManifest(const std::string& type, const std::string& config,
                                 const std::vector<std::string>& layers) {
  return absl::StrCat(R"({"schemaVersion": 2, "mediaType": ")", type, R"(", "config": )",
                      Entry("application/vnd.oci.image.config.v1+json", config), R"(, "layers": [)",
                      absl::StrJoin(layers, ","), "]}");
}

inline std::string IndexOf(const std::vector<std::string>& entries) {
  return absl::StrCat(R"({"schemaVersion": 2, "mediaType": ")", kOciIndex, R"(", "manifests": [)",
                      absl::StrJoin(entries, ","), "]}");
}

}  // namespace buildml::registry

#endif  // TESTS_COMMON_REGISTRY_IMAGES_H_
