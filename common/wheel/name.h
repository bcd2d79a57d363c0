// Project names, versions and wheel file names. No I/O.

#ifndef COMMON_WHEEL_NAME_H_
#define COMMON_WHEEL_NAME_H_

#include <compare>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml::wheel {

// Lower case, with each run of "-", "_" and "." as one "-": the project's name in an index.
std::string NormalizeProject(absl::string_view name);

// A PEP 440 version, ordered as pip orders them. "1.0" equals "1.0.0", and "1.0+cu128" follows it.
class Version {
 public:
  static absl::StatusOr<Version> Parse(absl::string_view text);

  // The normal spelling: "1.0rc1+cu128" for "v1.0-RC.1+CU128".
  const std::string& text() const { return text_; }
  bool is_local() const { return text_.find('+') != std::string::npos; }
  // Bytes that are equal for equal versions, and sort as the versions do.
  const std::string& sort_key() const { return sort_key_; }

  bool operator==(const Version& other) const { return sort_key_ == other.sort_key_; }
  std::strong_ordering operator<=>(const Version& other) const {
    return sort_key_ <=> other.sort_key_;
  }

 private:
  std::string text_;
  std::string sort_key_;
};

// NAME-VERSION[-BUILD]-PYTHON-ABI-PLATFORM[-VARIANT].whl
struct FileName {
  // A name that parses is at most 255 bytes of letters, digits and ".", "_", "-", "+" and "!".
  static absl::StatusOr<FileName> Parse(absl::string_view text);

  // Every "PYTHON-ABI-PLATFORM" tag that the name stands for, in lower case, sorted.
  std::vector<std::string> Tags() const;
  // One text for all the spellings that an installer takes for the same file. The server stores it,
  // so neither its form nor that of Version::sort_key may change.
  std::string Identity() const;

  std::string project;  // As NormalizeProject gives it.
  Version version;
  std::string build;  // Empty when absent.
  // The tags as written. Each field may be several tags with "." between them.
  std::string python;
  std::string abi;
  std::string platform;
  std::string variant;  // Empty when absent.
};

// Whether `path` ends in ".whl".
bool IsWheelPath(absl::string_view path);

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_NAME_H_
