#include "common/rpc/status.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace buildml::rpc {

grpc::Status ToGrpc(const absl::Status& status) {
  // Clients refuse more than 8 KiB of headers unless told otherwise.
  constexpr size_t kMaxMessage = 6000;
  absl::string_view message = status.message();
  std::string ending;
  if (message.size() > kMaxMessage) {
    const size_t cut = std::min(message.rfind('\n', kMaxMessage), kMaxMessage);
    const int64_t left_out = std::count(message.begin() + cut, message.end(), '\n');
    ending = left_out == 0 ? "..." : absl::StrCat("\n... and ", Count(left_out, "more line"));
    message = message.substr(0, cut);
  }
  return {static_cast<grpc::StatusCode>(status.code()), PrintableLines(message) + ending};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace buildml::rpc
