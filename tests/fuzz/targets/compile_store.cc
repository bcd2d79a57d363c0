#include "absl/strings/str_cat.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "server/compile/address.h"
#include "server/compile/entry.h"
#include "tests/fuzz/targets/targets.h"

namespace buildml::fuzz {
namespace {

bool FuzzCacheAddress(absl::string_view input) {
  const auto address = server::compile::Address::Parse(input);
  if (!address.ok()) return false;
  BUILDML_CHECK(absl::StrCat(address->repository, "/", address->name) == input);
  // The launcher's entries and the profiles are not to be reached over HTTP.
  BUILDML_CHECK(!address->name.starts_with("units") && !address->name.starts_with("profiles"));
  return address->CheckIsEntry().ok();
}

bool FuzzEntryPath(absl::string_view input) {
  const auto entry = server::compile::Entry::FromPath(input);
  if (!entry) return false;
  BUILDML_CHECK(IsContainedPath(entry->Path()) && entry->size >= 0);
  BUILDML_CHECK(static_cast<size_t>(entry->Group()) < server::compile::kScopeGroups);
  return true;
}

}  // namespace

std::vector<Target> CompileStoreTargets() {
  const std::string digest(64, 'a');
  const server::compile::Entry entry = {server::compile::EntryId("repo", "protected", "name"),
                                        absl::FromUnixSeconds(1), 12, digest};
  return {{"cache_address", FuzzCacheAddress, {"org/repo/ccache/ab/c", "repo/bazel/ac/" + digest}},
          {"entry_path", FuzzEntryPath, {entry.Path()}}};
}

}  // namespace buildml::fuzz
