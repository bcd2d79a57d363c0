// Paged lists. A page token says where the last page ended, so a list that grows between pages
// skips and repeats nothing.

#ifndef SERVER_API_GRPC_PAGING_H_
#define SERVER_API_GRPC_PAGING_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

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

  // Cuts `items`, of which `size + 1` were asked for, to one page, and returns the next token.
  template <typename Item, typename PositionOf>
  std::string Cut(std::vector<Item>& items, PositionOf position_of) const {
    if (std::ssize(items) <= size) return "";
    items.resize(size);
    return Token(position_of(items.back()));
  }

  int64_t size = 0;
  // The position of the last item already given. Empty on the first page.
  std::string after;
};

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_PAGING_H_
