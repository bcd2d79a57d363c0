// Entries' names, as callers give them over gRPC and in the HTTP port's addresses.

#ifndef SERVER_COMPILE_ADDRESS_H_
#define SERVER_COMPILE_ADDRESS_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml::server::compile {

inline constexpr char kRoutePath[] = "/cache/";

// kInvalidArgument unless `name` is "units/KEY", "bazel/ac/KEY" or "bazel/cas/KEY".
absl::Status CheckRpcName(absl::string_view name);

// What follows kRoutePath: a repository, "/", and a name that starts with "sccache", "ccache" or
// "bazel". The last part that is one of those words starts the name, so a repository may have one
// in its own. No address names the launcher's entries or a profile.
struct Address {
  // kNotFound if `text` is not of that form.
  static absl::StatusOr<Address> Parse(absl::string_view text);

  // kInvalidArgument unless `name` is one that its tool could give an entry.
  absl::Status CheckIsEntry() const;

  std::string repository;
  std::string name;
};

}  // namespace buildml::server::compile

#endif  // SERVER_COMPILE_ADDRESS_H_
