// The extra fields of a ZIP entry's header. No I/O.

#ifndef COMMON_WHEEL_ZIP_EXTRA_H_
#define COMMON_WHEEL_ZIP_EXTRA_H_

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml::wheel {

// Checks the extra fields of the entry `name`, and gives the data of the ZIP64 one if it is there.
// kInvalidArgument gives a reason that does not name the entry.
absl::StatusOr<std::optional<absl::string_view>> ReadZipExtra(absl::string_view extra,
                                                              absl::string_view name);

// Replaces each of `values` that defers to the ZIP64 field with the next number in `zip64`.
// kInvalidArgument: the field has too few numbers, or some that no value asks for.
absl::Status WidenZipValues(absl::string_view zip64, std::initializer_list<uint64_t*> values);

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_ZIP_EXTRA_H_
