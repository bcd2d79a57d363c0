// Text from a wheel, in messages and reports.

#ifndef COMMON_WHEEL_SHOWN_H_
#define COMMON_WHEEL_SHOWN_H_

#include <string>

#include "absl/strings/string_view.h"
#include "common/base/text.h"

namespace buildml::wheel {

// `text` printable, and of a bounded length.
inline std::string Shown(absl::string_view text) {
  constexpr size_t kLongest = 200;
  return Printable(text.substr(0, kLongest)) + (text.size() > kLongest ? "..." : "");
}

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_SHOWN_H_
