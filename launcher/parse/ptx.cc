#include "launcher/parse/ptx.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace buildml::launcher {

std::string StampSourceFiles(absl::string_view ptx,
                             absl::FunctionRef<int64_t(const std::string&)> size_of) {
  constexpr absl::string_view kStart = "\n\t.file\t";
  std::string result;
  for (size_t at = ptx.find(kStart); at != absl::string_view::npos; at = ptx.find(kStart)) {
    const absl::string_view done = ptx.substr(0, ptx.find('\n', at + 1));
    absl::StrAppend(&result, done);
    const size_t open = done.find('"', at);
    if (absl::EndsWith(done, "\"") && open < done.size() - 1) {
      // ptxas takes a time of 0 as none.
      const std::string file(done.substr(open + 1, done.size() - open - 2));
      absl::StrAppend(&result, ", 1, ", size_of(file));
    }
    ptx.remove_prefix(done.size());
  }
  return absl::StrCat(result, ptx);
}

}  // namespace buildml::launcher
