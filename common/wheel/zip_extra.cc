#include "common/wheel/zip_extra.h"

#include <set>

#include "common/wheel/cursor.h"

namespace buildml::wheel {
namespace {

constexpr uint64_t kZip64Field = 1;
constexpr uint64_t kUnicodeCommentField = 0x6375;
constexpr uint64_t kUnicodePathField = 0x7075;
// Both Unicode fields start with a version and a CRC.
constexpr size_t kUnicodeHeadSize = 5;
// The value of a 32-bit field whose real value is in the ZIP64 extra field.
constexpr uint64_t kDeferred = 0xFFFFFFFF;

}  // namespace

absl::StatusOr<std::optional<absl::string_view>> ReadZipExtra(absl::string_view extra,
                                                              absl::string_view name) {
  std::optional<absl::string_view> zip64;
  std::set<uint64_t> seen;
  while (extra.size() >= 4) {
    const uint64_t id = LoadLittle(extra, 0, 2);
    const size_t size = LoadLittle(extra, 2, 2);
    const absl::string_view data = extra.substr(4, size);
    const bool is_unicode = id == kUnicodePathField || id == kUnicodeCommentField;
    if (data.size() < size || (is_unicode && size < kUnicodeHeadSize)) {
      return absl::InvalidArgumentError("an extra field of its header is cut short");
    }
    if (!seen.insert(id).second) {
      return absl::InvalidArgumentError("its header has the same extra field twice");
    }
    if (id == kUnicodePathField && data.substr(kUnicodeHeadSize) != name) {
      return absl::InvalidArgumentError("an extra field of its header gives it another name");
    }
    if (id == kZip64Field) zip64 = data;
    extra.remove_prefix(4 + size);
  }
  return zip64;
}

absl::Status WidenZipValues(absl::string_view zip64, std::initializer_list<uint64_t*> values) {
  for (uint64_t* value : values) {
    if (*value != kDeferred) continue;
    if (zip64.size() < 8) return absl::InvalidArgumentError("its ZIP64 sizes are missing");
    *value = LoadLittle(zip64, 0, 8);
    zip64.remove_prefix(8);
  }
  return zip64.empty() ? absl::OkStatus()
                       : absl::InvalidArgumentError(
                             "its ZIP64 extra field has values that its header does not ask for");
}

}  // namespace buildml::wheel
