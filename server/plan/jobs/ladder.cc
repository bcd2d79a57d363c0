#include "server/plan/jobs/ladder.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/base/digest.h"
#include "common/pipeline/pipeline.h"
#include "server/access/policy/registry_access.h"

namespace buildml::server {
namespace {

// How many hex digits of the owner's hash go in a tag. With the prefix, "-ref-" and a slug of 100
// characters, a tag just fits the limit of 128.
constexpr size_t kOwnerDigits = 15;

// The registry reference of one rung. The scope is hashed into the tag, so that no run can name
// another scope's rungs.
std::string Reference(const Ladder& ladder, const std::string& scope, const char* kind,
                      const std::string& value) {
  Sha256 hash;
  hash.UpdateField(scope);
  for (const std::string& field : ladder.owner) hash.UpdateField(field);
  return absl::StrCat(ladder.location, ":", kLadderTagPrefix, hash.Finish().substr(0, kOwnerDigits),
                      "-", kind, "-", value);
}

std::string Slug(const std::string& branch) {
  return branch.empty() ? "" : pipeline::BranchSlug(branch);
}

}  // namespace

std::vector<v1::CacheImport> Ladder::Imports() const {
  std::vector<v1::CacheImport> imports;
  std::set<std::string> seen;
  const auto add = [&](const char* rung, const char* kind, const std::string& value) {
    if (value.empty()) return;
    for (const std::string& from : {scope, std::string(kProtectedScope)}) {
      const std::string reference = Reference(*this, from, kind, value);
      if (!seen.insert(reference).second) continue;
      imports.emplace_back().set_reference(reference);
      imports.back().set_rung(rung);
    }
  };
  add("content", "key", key);
  add("commit", "at", commit);
  add("parent", "at", parent);
  add("merge_base", "at", merge_base);
  add("branch", "ref", Slug(branch));
  add("default_branch", "ref", Slug(default_branch));
  return imports;
}

std::vector<std::string> Ladder::Exports() const {
  std::vector<std::string> references = {Reference(*this, scope, "key", key)};
  if (!commit.empty()) references.push_back(Reference(*this, scope, "at", commit));
  if (!branch.empty()) references.push_back(Reference(*this, scope, "ref", Slug(branch)));
  return references;
}

}  // namespace buildml::server
