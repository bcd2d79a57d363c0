// Whether installers can put a wheel's files and scripts in place. No I/O.

#ifndef COMMON_WHEEL_LAYOUT_H_
#define COMMON_WHEEL_LAYOUT_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "common/wheel/zip.h"

namespace buildml::wheel {

using ProblemSink = std::function<void(const std::string&)>;

void CheckPaths(const std::vector<ZipEntry>& entries, const ProblemSink& problem);

// Reports what installers would refuse in `text`, the content of entry_points.txt.
void CheckEntryPoints(absl::string_view text, const ProblemSink& problem);

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_LAYOUT_H_
