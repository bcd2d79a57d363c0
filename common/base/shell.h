// Quoting for POSIX shells.

#ifndef COMMON_BASE_SHELL_H_
#define COMMON_BASE_SHELL_H_

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/string_view.h"

namespace buildml {

// `text` in single quotes, as one word in which the shell expands nothing.
inline std::string ShellQuoted(absl::string_view text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "'\\''"}}), "'");
}

}  // namespace buildml

#endif  // COMMON_BASE_SHELL_H_
