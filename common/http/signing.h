// The signatures of webhooks, for those that arrive and those that are sent.

#ifndef COMMON_HTTP_SIGNING_H_
#define COMMON_HTTP_SIGNING_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace buildml::http {

// The HMAC-SHA256 of `prefix` followed by `body`, as bytes. `key` must not be empty.
std::string HmacSha256(absl::string_view key, absl::string_view prefix, absl::string_view body);

// The key in a secret of the Standard Webhooks form, which is "whsec_" and then base64. Nullopt for
// any other text.
std::optional<std::string> StandardWebhookKey(absl::string_view secret);

// The text that a Standard Webhooks signature covers before the body.
std::string StandardWebhookPrefix(absl::string_view id, absl::string_view timestamp);

}  // namespace buildml::http

#endif  // COMMON_HTTP_SIGNING_H_
