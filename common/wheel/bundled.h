// Telling a project's own files from the libraries that were copied into its wheel. No I/O.

#ifndef COMMON_WHEEL_BUNDLED_H_
#define COMMON_WHEEL_BUNDLED_H_

#include <set>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "common/wheel/zip.h"

namespace buildml::wheel {

// Tells which files of a wheel are other projects' libraries, going by their paths. auditwheel's
// SBOM cannot: it names the system packages that it copied from, not their files, and leaves out
// whatever no package manager installed.
class BundledFiles {
 public:
  // `project` is the wheel's project name, as NormalizeProject gives it.
  BundledFiles(absl::string_view project, const std::vector<ZipEntry>& entries);

  // Whether auditwheel copied the file in, or it belongs to a well-known GPU library. A library
  // that is named after the project is the project's own either way.
  bool Contains(absl::string_view path) const;

 private:
  // The names of the project and its packages, in lower case and without separators.
  std::string project_;
  std::set<std::string> packages_;
};

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_BUNDLED_H_
