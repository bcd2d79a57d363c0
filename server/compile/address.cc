#include "server/compile/address.h"

#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/digest.h"
#include "common/base/paths.h"
#include "common/base/text.h"

namespace buildml::server::compile {
namespace {

constexpr size_t kLongestName = 512;

bool IsKeyAfter(absl::string_view prefix, absl::string_view name) {
  return absl::ConsumePrefix(&name, prefix) && IsSha256(name);
}

bool IsBazelName(absl::string_view name) {
  return IsKeyAfter("bazel/ac/", name) || IsKeyAfter("bazel/cas/", name);
}

}  // namespace

absl::Status CheckRpcName(absl::string_view name) {
  if (IsKeyAfter("units/", name) || IsBazelName(name)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      Quote(name), " is not units/, bazel/ac/ or bazel/cas/ and 64 lower-case hex digits"));
}

absl::StatusOr<Address> Address::Parse(absl::string_view text) {
  const std::vector<absl::string_view> parts = absl::StrSplit(text, '/');
  for (auto tool = parts.end() - 1; tool > parts.begin(); --tool) {
    if (*tool != "sccache" && *tool != "ccache" && *tool != "bazel") continue;
    Address address = {absl::StrJoin(parts.begin(), tool, "/"),
                       absl::StrJoin(tool, parts.end(), "/")};
    if (IsContainedPath(address.repository)) return address;
  }
  return absl::NotFoundError(
      "the compiler cache is at /cache/REPOSITORY/sccache, /cache/REPOSITORY/ccache and "
      "/cache/REPOSITORY/bazel");
}

absl::Status Address::CheckIsEntry() const {
  if (name.starts_with("bazel")) {
    if (IsBazelName(name)) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "Bazel's entries are ac/ or cas/ and a SHA-256 in lower-case hex");
  }
  if (name.size() <= kLongestName && absl::StrContains(name, '/') && IsContainedPath(name) &&
      IsMadeOf(name, "._-/")) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("an entry's name is a path of up to ",
                                                 kLongestName,
                                                 R"( letters, digits, ".", "_", "-" and "/")"));
}

}  // namespace buildml::server::compile
