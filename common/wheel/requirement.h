// Requirements and version specifiers, as far as both pip and uv take them. No I/O.

#ifndef COMMON_WHEEL_REQUIREMENT_H_
#define COMMON_WHEEL_REQUIREMENT_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace buildml::wheel {

// Whether `text` has a number, before any "+", that is too long for uv's 64 bits.
bool HasHugeNumber(absl::string_view text);

// Checks version specifiers such as ">=3.10,<4", which may be blank. kInvalidArgument says what is
// wrong.
absl::Status CheckSpecifiers(absl::string_view text);

// Checks a requirement such as `torch[opt]>=2.4; python_version < "3.14"`. kInvalidArgument says
// what is wrong.
absl::Status CheckRequirement(absl::string_view text);

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_REQUIREMENT_H_
