#include "server/storage/git/describe.h"

#include <map>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace buildml::server {
namespace {

// Makes `folder` a repository with the objects of `mirror` and no refs but `tags`. The mirror's own
// tags will not do: they may have moved since the run began, and a working tree brings its own.
absl::StatusOr<git::Repository> ViewWithTags(const git::Repository& mirror, const Path& folder,
                                             const std::map<std::string, std::string>& tags) {
  std::string refs;
  for (const auto& [name, id] : tags) absl::StrAppend(&refs, id, " refs/tags/", name, "\n");
  RETURN_IF_ERROR(MakeDirectories(folder / "refs"));
  RETURN_IF_ERROR(WriteFile(folder / "packed-refs", refs));
  RETURN_IF_ERROR(WriteFile(folder / "HEAD", "ref: refs/heads/none\n"));
  ASSIGN_OR_RETURN(const std::vector<std::string> shallow, mirror.Shallow());
  std::string cuts;
  for (const std::string& commit : shallow) absl::StrAppend(&cuts, commit, "\n");
  if (!cuts.empty()) RETURN_IF_ERROR(WriteFile(folder / "shallow", cuts));
  return git::Repository(folder, {{"GIT_OBJECT_DIRECTORY", mirror.git_dir() / "objects"}});
}

}  // namespace

absl::StatusOr<std::string> DescribeCheckout(const Mirrors& mirrors, const v1::Checkout& checkout) {
  std::map<std::string, std::string> tags;
  for (const v1::Tag& tag : checkout.tags()) {
    if (tag.name().find_first_of("0123456789") != std::string::npos &&
        git::IsObjectId(tag.object_id())) {
      tags[tag.name()] = tag.object_id();
    }
  }
  if (tags.empty() || checkout.commit().empty()) return "";
  ASSIGN_OR_RETURN(const git::Repository mirror, mirrors.Open(checkout.mirror()));
  ASSIGN_OR_RETURN(const TempDir scratch, mirrors.Scratch());
  ASSIGN_OR_RETURN(const git::Repository view, ViewWithTags(mirror, scratch.path(), tags));
  // The length of the id is fixed, since git's own grows with the mirror and would change keys.
  ASSIGN_OR_RETURN(std::string name,
                   view.Git({"describe", "--tags", "--abbrev=9", checkout.commit()}));
  absl::StripAsciiWhitespace(&name);
  return checkout.snapshot().empty() ? name : name + "-dirty";
}

}  // namespace buildml::server
