// The text of ci-compat.sh, which is embedded at build time.

#ifndef CLIENT_IMPORT_HELPER_SCRIPT_H_
#define CLIENT_IMPORT_HELPER_SCRIPT_H_

#include "absl/strings/string_view.h"

namespace buildml::importer {

absl::string_view HelperScript();

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_HELPER_SCRIPT_H_
