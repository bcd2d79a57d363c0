// buildx's entries, such as "type=local,dest=out", each of which is a line of CSV.

#ifndef COMMON_REGISTRY_ATTRIBUTES_H_
#define COMMON_REGISTRY_ATTRIBUTES_H_

#include <map>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace buildml::registry {

using Attributes = std::map<std::string, std::string>;

std::vector<std::string> SplitFields(absl::string_view line);
// Parses a line of KEY=VALUE fields. Keys are put in lower case. A field without "=" has an empty
// value.
Attributes ParseAttributes(absl::string_view line);
// Writes the attributes as one line, with "type" and "id" first. The text goes into cache keys, so
// its form must not change.
std::string FormatAttributes(const Attributes& attributes);

}  // namespace buildml::registry

#endif  // COMMON_REGISTRY_ATTRIBUTES_H_
