// Finding the headers that a source file may look for, without preprocessing it.

#ifndef LAUNCHER_PARSE_SOURCE_SCAN_H_
#define LAUNCHER_PARSE_SOURCE_SCAN_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace buildml::launcher {

struct SoughtHeader {
  std::string name;
  // Whether it is written in quotes, and so is sought beside the file first.
  bool quoted = false;
  // Whether it is only tested for, with __has_include.
  bool tested = false;

  bool operator==(const SoughtHeader&) const = default;
};

// Comments and conditions are not read, so the scan may find more than the preprocessor uses.
struct SourceScan {
  std::vector<SoughtHeader> headers;
  // Whether an #include takes its name from a macro.
  bool has_computed_include = false;
  // Whether only the preprocessor can tell what the file depends on: it reads the clock, embeds a
  // file, or tests for a header whose name comes from a macro.
  bool is_opaque = false;
};

SourceScan ScanSource(absl::string_view text);

}  // namespace buildml::launcher

#endif  // LAUNCHER_PARSE_SOURCE_SCAN_H_
