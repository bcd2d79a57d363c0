#include "server/failover/settings.h"

#include <unistd.h>

#include <array>

#include "common/base/text.h"

namespace buildml::server::failover {
namespace {

constexpr size_t kLongestName = 253;

std::string DefaultName() {
  std::array<char, kLongestName + 1> name = {};
  gethostname(name.data(), kLongestName);
  return IsPlainName(name.data(), kLongestName) ? name.data() : "server";
}

}  // namespace

Settings ReadSettings(ConfigMap& map, StorageSettings& storage) {
  Settings settings = {.name = DefaultName(), .interval = storage.interval};
  map.Read("lease", settings.lease);
  if (settings.lease < absl::Seconds(2) || settings.lease > absl::Minutes(10)) {
    map.Fail("lease", "must be from 2s to 10m");
  }
  map.Read("name", settings.name);
  if (!IsPlainName(settings.name, kLongestName)) {
    map.Fail("name", R"(may hold letters, digits, ".", "_" and "-", as a host's name does)");
  }
  map.Read("litestream", settings.litestream);
  map.Read("secrets_key_file", settings.secrets_key_file);
  if (!storage.s3) {
    map.Fail("needs storage.s3, where the lease and the copies are kept");
    return settings;
  }
  if (storage.s3->keys->UsesOwnToken()) {
    map.Fail(
        "cannot sign in to the bucket with the server's own token, since a standby has no database "
        "to make one from; give storage.s3 a key, or web_identity a token_file");
  }
  settings.bucket = *storage.s3;
  storage.replicate = true;
  return settings;
}

}  // namespace buildml::server::failover
