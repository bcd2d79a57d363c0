#include "common/git/bounded.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace buildml::git {

absl::StatusOr<std::string> RunBounded(const Command& command, const RunOptions& options,
                                       Bytes limit) {
  if (options.on_output) return RunChecked(command, options);
  std::string out;
  RunOptions bounded = options;
  bounded.on_output = [&out, limit](absl::string_view bytes) {
    if (Bytes(std::ssize(out) + std::ssize(bytes)) > limit) {
      return absl::OutOfRangeError(
          absl::StrCat("git printed more than the limit of ", FormatBytes(limit)));
    }
    out.append(bytes.data(), bytes.size());
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(RunChecked(command, bounded).status());
  return out;
}

}  // namespace buildml::git
