// Who may make which call.

#ifndef SERVER_RPC_TOKENS_H_
#define SERVER_RPC_TOKENS_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace buildml::server {

class Tokens {
 public:
  // Reads admin.token and agent.token from `data_dir`, and makes whichever is not there.
  static absl::StatusOr<Tokens> Open(const Path& data_dir);

  // `authorization` is the header's value, and `method` is "/package.Service/Method".
  absl::Status Authorize(absl::string_view authorization, absl::string_view method) const;

 private:
  Tokens() = default;

  std::string admin_;
  std::string agent_;
};

}  // namespace buildml::server

#endif  // SERVER_RPC_TOKENS_H_
