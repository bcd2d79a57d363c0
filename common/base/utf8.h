// Decoding UTF-8.

#ifndef COMMON_BASE_UTF8_H_
#define COMMON_BASE_UTF8_H_

#include <cstddef>
#include <cstdint>

#include "absl/strings/string_view.h"

namespace buildml {

struct CodePoint {
  uint32_t value = 0;
  size_t length = 0;  // Zero: the bytes are not UTF-8.
};

// The character that `text` starts with. `text` must not be empty.
CodePoint DecodeUtf8(absl::string_view text);

}  // namespace buildml

#endif  // COMMON_BASE_UTF8_H_
