#include "common/http/signing.h"

#include <openssl/evp.h>

#include <array>
#include <memory>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"

namespace buildml::http {

std::string HmacSha256(absl::string_view key, absl::string_view prefix, absl::string_view body) {
  const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> mac_key(
      EVP_PKEY_new_raw_private_key(EVP_PKEY_HMAC, nullptr,
                                   reinterpret_cast<const unsigned char*>(key.data()), key.size()),
      EVP_PKEY_free);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  std::array<unsigned char, EVP_MAX_MD_SIZE> mac = {};
  size_t size = mac.size();
  BUILDML_CHECK(EVP_DigestSignInit(context.get(), nullptr, EVP_sha256(), nullptr, mac_key.get()) ==
                    1 &&
                EVP_DigestSignUpdate(context.get(), prefix.data(), prefix.size()) == 1 &&
                EVP_DigestSignUpdate(context.get(), body.data(), body.size()) == 1 &&
                EVP_DigestSignFinal(context.get(), mac.data(), &size) == 1);
  return {reinterpret_cast<const char*>(mac.data()), size};
}

std::optional<std::string> StandardWebhookKey(absl::string_view secret) {
  std::string key;
  if (!absl::ConsumePrefix(&secret, "whsec_") || !absl::Base64Unescape(secret, &key) ||
      key.empty()) {
    return std::nullopt;
  }
  return key;
}

std::string StandardWebhookPrefix(absl::string_view id, absl::string_view timestamp) {
  return absl::StrCat(id, ".", timestamp, ".");
}

}  // namespace buildml::http
