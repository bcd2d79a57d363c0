#include "client/tree/ignore_file.h"

#include <fcntl.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/git/repository.h"

namespace buildml::client {

bool IsIgnoredFolder(const PipelineFile& file, const std::string& name) {
  if (file.git) {
    const git::Repository repository(file.git->own, {{"GIT_WORK_TREE", file.top}});
    const auto ask = [&](const std::vector<std::string>& args) {
      Command command = repository.GitCommand(args);
      command.directory = file.current;
      return RunChecked(command);
    };
    return ask({"-c", "core.fsmonitor=false", "check-ignore", "--quiet", name + "/"}).ok() &&
           ask({"-c", "core.fsmonitor=false", "ls-files", name}).value_or("?").empty();
  }
  const std::string text = ReadFile(file.current / ".gitignore").value_or("");
  for (const absl::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xef\xbb\xbf"), '\n')) {
    const absl::string_view pattern = absl::StripTrailingAsciiWhitespace(line);
    if (absl::StripSuffix(absl::StripPrefix(pattern, "/"), "/") == name) return true;
  }
  return false;
}

absl::Status IgnoreFolder(const Path& parent, const std::string& name) {
  const Path path = parent / ".gitignore";
  // A symlink is refused, since git does not follow one here.
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW));
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  const absl::string_view line_end = absl::StrContains(text, "\r\n") ? "\r\n" : "\n";
  return WriteAll(file.get(), absl::StrCat(text.empty() || text.ends_with('\n') ? "" : line_end,
                                           "/", name, "/", line_end));
}

}  // namespace buildml::client
