// Percent-encoding, as in URLs (RFC 3986).

#ifndef COMMON_BASE_PERCENT_H_
#define COMMON_BASE_PERCENT_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace buildml {

// Encodes every byte but letters, digits and "-._~". PercentEncodePath also leaves "/".
std::string PercentEncode(absl::string_view text);
std::string PercentEncodePath(absl::string_view path);

// Decodes %XX escapes. Returns nullopt if one is malformed or stands for a zero byte.
std::optional<std::string> PercentDecode(absl::string_view text);

// As PercentDecode, for a name or value in a query or form, where "+" is a space.
std::optional<std::string> FormDecode(absl::string_view text);

}  // namespace buildml

#endif  // COMMON_BASE_PERCENT_H_
