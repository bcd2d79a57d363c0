#include "agent/runners/supervisor/mark_filter.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace buildml::agent {

std::string MarkFilter::Write(absl::string_view bytes) {
  std::string text = absl::StrCat(Finish(), bytes);
  const size_t last = text.rfind(mark_[0]);
  if (last == std::string::npos) return text;
  if (text.size() - last < mark_.size() && absl::StartsWith(mark_, text.substr(last))) {
    held_ = text.substr(last);
    text.resize(last);
  }
  count_ += absl::StrReplaceAll({{mark_, ""}}, &text);
  return text;
}

}  // namespace buildml::agent
