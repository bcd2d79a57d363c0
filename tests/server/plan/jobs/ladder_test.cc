#include "server/plan/jobs/ladder.h"

#include "absl/algorithm/container.h"
#include "common/api/terms.h"
#include "common/base/image_reference.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

Ladder Whole(const std::string& scope) {
  return {.location = "r.example/cache",
          .owner = {"app", "build", "image", "x86_64"},
          .scope = scope,
          .key = std::string(64, 'a'),
          .commit = std::string(40, 'b'),
          .parent = std::string(40, 'c'),
          .merge_base = std::string(40, 'd'),
          .branch = "feature/" + std::string(200, 'x'),
          .default_branch = "main"};
}

TEST_CASE("the rungs come in a fixed order, and each is a valid tag") {
  std::vector<std::string> rungs;
  for (const v1::CacheImport& import : Whole(kProtectedScope).Imports()) {
    rungs.push_back(import.rung());
    CHECK(ImageReference::Parse(import.reference()).ok());
  }
  CHECK(rungs == std::vector<std::string>{"content", "commit", "parent", "merge_base", "branch",
                                          "default_branch"});
}

TEST_CASE("a branch reads what protected runs write, and writes none of it") {
  const Ladder branch = Whole("refs/heads/feature");
  Ladder elsewhere = Whole(kProtectedScope);
  elsewhere.owner.back() = "aarch64";
  const auto reads = [](const Ladder& ladder, const std::string& reference) {
    return absl::c_any_of(ladder.Imports(),
                          [&](const v1::CacheImport& i) { return i.reference() == reference; });
  };
  for (const std::string& reference : Whole(kProtectedScope).Exports()) {
    CHECK(reads(branch, reference));
    CHECK_FALSE(reads(elsewhere, reference));
  }
  for (const std::string& reference : branch.Exports()) {
    CHECK_FALSE(reads(Whole(kProtectedScope), reference));
  }
}

}  // namespace
}  // namespace buildml::server
