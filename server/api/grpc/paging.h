// Paged lists. A page token says where the last page ended, so a list that grows between pages
// skips and repeats nothing.

#ifndef SERVER_API_GRPC_PAGING_H_
#define SERVER_API_GRPC_PAGING_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/api/message_sizes.h"

namespace buildml::server {

struct Page {
  template <typename Request>
  static absl::StatusOr<Page> Of(const Request& request) {
    return Parse(request.page_size(), request.page_token());
  }
  static absl::StatusOr<Page> Parse(int32_t page_size, const std::string& token);
  static std::string Token(const std::string& position);

  // `after` as a number, or `first` on the first page.
  absl::StatusOr<int64_t> Number(int64_t first) const;

  // Cuts `items`, of which `size + 1` were asked for, to one page, and returns the next token. A
  // page of large items has fewer than `size`.
  template <typename Item, typename PositionOf>
  std::string Cut(std::vector<Item>& items, PositionOf position_of) const {
    int64_t kept = 0;
    for (Bytes bytes; kept < std::min<int64_t>(size, std::ssize(items)) && bytes < kFullMessage;
         ++kept) {
      if constexpr (requires { items[kept].result; }) {
        bytes += SizeOf(items[kept].result);
      } else if constexpr (requires { SizeOf(items[kept]); }) {
        bytes += SizeOf(items[kept]);
      }
    }
    if (std::ssize(items) == kept) return "";
    items.resize(kept);
    return Token(position_of(items.back()));
  }

  int64_t size = 0;
  // The position of the last item already given. Empty on the first page.
  std::string after;
};

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_PAGING_H_
