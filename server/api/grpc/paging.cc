#include "server/api/grpc/paging.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace buildml::server {
namespace {

constexpr absl::string_view kPrefix = "after ";

absl::Status BadToken() { return absl::InvalidArgumentError("no reply gave this page token"); }

}  // namespace

absl::StatusOr<Page> Page::Parse(int32_t page_size, const std::string& token) {
  if (page_size < 0) return absl::InvalidArgumentError("the page size is negative");
  Page page = {.size = page_size == 0 ? 100 : std::min(page_size, 1000)};
  if (token.empty()) return page;
  std::string text;
  if (!absl::WebSafeBase64Unescape(token, &text) || !absl::StartsWith(text, kPrefix)) {
    return BadToken();
  }
  page.after = text.substr(kPrefix.size());
  return page;
}

std::string Page::Token(const std::string& position) {
  return absl::WebSafeBase64Escape(absl::StrCat(kPrefix, position));
}

absl::StatusOr<int64_t> Page::Number(int64_t first) const {
  if (!after.empty() && !absl::SimpleAtoi(after, &first)) return BadToken();
  return first;
}

}  // namespace buildml::server
