#include "server/storage/git/lfs_store.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/git/blobs.h"

namespace buildml::server {

LfsStore LfsStore::OfWorkingTrees(Mirrors& mirrors, const std::string& mirror) {
  return {mirrors, mirror, "refs/lfs/sent"};
}

LfsStore LfsStore::OfRemote(Mirrors& mirrors, const std::string& mirror,
                            const Mirrors::Remote& remote, const std::string& endpoint) {
  return {mirrors, mirror, "refs/lfs/" + Sha256Hex(absl::StrCat(remote.mirror, " ", endpoint))};
}

absl::StatusOr<LfsBlobs> LfsStore::List() const {
  LfsBlobs blobs;
  const absl::StatusOr<git::Repository> repository = mirrors_.Open(mirror_);
  if (!repository.ok()) return blobs;
  ASSIGN_OR_RETURN(const std::vector<std::string> tree,
                   repository->GitLines({"for-each-ref", "--format=%(objectname)", ref_}));
  if (tree.empty()) return blobs;
  ASSIGN_OR_RETURN(const std::vector<git::TreeEntry> entries, repository->ListTree(tree[0]));
  for (const git::TreeEntry& entry : entries) blobs[entry.path] = entry.id;
  return blobs;
}

absl::Status LfsStore::Add(const LfsBlobs& blobs) const {
  if (blobs.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const git::Repository repository, mirrors_.Open(mirror_));
  return mirrors_.WithLock(mirror_, nullptr, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(LfsBlobs all, List());
    all.insert(blobs.begin(), blobs.end());
    ASSIGN_OR_RETURN(const std::string tree, git::StoreFlatTree(repository, all));
    return repository.Git({"update-ref", ref_, tree}).status();
  });
}

absl::Status LfsStore::AddTree(const std::string& tree) const {
  ASSIGN_OR_RETURN(const git::Repository repository, mirrors_.Open(mirror_));
  ASSIGN_OR_RETURN(const std::vector<git::TreeEntry> entries, repository.ListTree(tree));
  std::vector<std::string> ids;
  for (const git::TreeEntry& entry : entries) {
    if (entry.is_file()) ids.push_back(entry.id);
  }
  std::vector<Sha256> digests(ids.size());
  RETURN_IF_ERROR(git::ReadBlobs(repository, ids, [&digests](size_t i, absl::string_view piece) {
    digests.at(i).Update(piece);
  }));
  LfsBlobs blobs;
  for (size_t i = 0; i < ids.size(); ++i) blobs[digests[i].Finish()] = ids[i];
  return Add(blobs);
}

}  // namespace buildml::server
