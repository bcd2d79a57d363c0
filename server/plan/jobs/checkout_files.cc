#include "server/plan/jobs/checkout_files.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/git/bounded.h"
#include "common/git/scratch_index.h"
#include "server/remotes/git_calls.h"
#include "server/storage/git/lfs_fetch.h"

namespace buildml::server {

absl::StatusOr<v1::Checkout> CheckoutFiles::Describe(const CheckoutOrigin& origin,
                                                     const PathFilter* filter) {
  const v1::Checkout& checkout = origin.checkout;
  v1::Checkout described;
  if (filter == nullptr) {
    described.set_verbatim_tree(checkout.verbatim_tree());
    ASSIGN_OR_RETURN(const bool has_lfs_files, HasLfsFiles(checkout));
    if (!has_lfs_files) return described;
  }
  const auto is_left_out = [&](const std::string& path) {
    return filter != nullptr && !filter->Selects(WorkspacePath(checkout, path));
  };
  ASSIGN_OR_RETURN(const git::Conversions* const all, trees_.ConversionsOf(checkout));
  git::Conversions conversions;
  for (const git::LfsFile& file : all->lfs_files) {
    if (!is_left_out(file.entry.path)) conversions.lfs_files.push_back(file);
  }
  for (const auto& file : all->attributes) {
    if (!is_left_out(file.first)) conversions.attributes.insert(conversions.attributes.end(), file);
  }
  // Only a filtered checkout needs a digest of its git attributes. A whole checkout is keyed by its
  // commit, which covers them.
  if (filter != nullptr && !conversions.attributes.empty()) {
    Sha256 digest;
    for (const auto& [path, attributes] : conversions.attributes) {
      digest.UpdateField(path);
      digest.UpdateField(attributes);
    }
    described.set_attributes_digest(digest.Finish());
  }

  ASSIGN_OR_RETURN(const LfsBlobs blobs, ObtainLfs(origin, conversions.lfs_files));
  std::vector<git::TreeEntry> verbatim;
  verbatim.reserve(conversions.lfs_files.size());
  for (const auto& [entry, pointer] : conversions.lfs_files) {
    verbatim.push_back({entry.mode, blobs.at(pointer.oid), entry.path});
  }
  if (!checkout.verbatim_tree().empty()) {
    ASSIGN_OR_RETURN(const git::Repository repository, mirrors_.Open(checkout.mirror()));
    ASSIGN_OR_RETURN(const auto sent, repository.ListTree(checkout.verbatim_tree()));
    for (const git::TreeEntry& entry : sent) {
      if (!is_left_out(entry.path)) verbatim.push_back(entry);
    }
  }
  ASSIGN_OR_RETURN(*described.mutable_verbatim_tree(), StoreTree(checkout.mirror(), verbatim));
  return described;
}

absl::StatusOr<std::string> CheckoutFiles::Read(const CheckoutOrigin& origin,
                                                const std::string& path, Bytes limit) {
  const v1::Checkout& checkout = origin.checkout;
  ASSIGN_OR_RETURN(const git::Repository repository, mirrors_.Open(checkout.mirror()));
  if (!checkout.verbatim_tree().empty()) {
    absl::StatusOr<std::string> sent = repository.ReadBlob(checkout.verbatim_tree(), path, limit);
    if (!absl::IsNotFound(sent.status())) return sent;
  }
  ASSIGN_OR_RETURN(std::string text, repository.ReadBlob(FilesCommit(checkout), path, limit));
  const std::optional<git::LfsPointer> pointer = git::ParseLfsPointer(text);
  if (!pointer) return text;
  if (Bytes(pointer->size) > limit) {
    return absl::OutOfRangeError(
        absl::StrCat(Printable(path), " is larger than the limit of ", FormatBytes(limit)));
  }
  const absl::StatusOr<LfsBlobs> blobs = ObtainLfs(origin, {{{.path = path}, *pointer}});
  if (IsUnanswered(blobs.status())) return blobs.status();
  // Turns any other error into kFailedPrecondition, since kNotFound would tell the caller that the
  // file does not exist.
  if (!blobs.ok()) return absl::FailedPreconditionError(blobs.status().message());
  return git::RunBounded(repository.GitCommand({"cat-file", "blob", blobs->at(pointer->oid)}), {},
                         limit);
}

// Whether the checkout has any Git LFS file. The answer is cached by commit, so that a commit with
// none, as most are, is listed only for its first run.
absl::StatusOr<bool> CheckoutFiles::HasLfsFiles(const v1::Checkout& checkout) {
  const auto count = [&](const git::Repository&) -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const git::Conversions* const conversions, trees_.ConversionsOf(checkout));
    return absl::StrCat(conversions->lfs_files.size());
  };
  ASSIGN_OR_RETURN(const std::string answer,
                   mirrors_.Cached(checkout.mirror(), "LFS files " + FilesCommit(checkout), count));
  return answer != "0";
}

absl::StatusOr<LfsBlobs> CheckoutFiles::ObtainLfs(const CheckoutOrigin& origin,
                                                  std::vector<git::LfsFile> files) {
  const std::string& mirror = origin.checkout.mirror();
  for (const git::LfsFile& file : files) {
    if (!file.pointer.has_extensions) continue;
    return AboutLfsFile(file, absl::InvalidArgumentError("LFS extensions are not supported"));
  }
  LfsBlobs blobs;
  if (origin.was_sent && !files.empty()) {
    ASSIGN_OR_RETURN(blobs, LfsStore::OfWorkingTrees(mirrors_, mirror).List());
    std::erase_if(files,
                  [&](const git::LfsFile& file) { return blobs.contains(file.pointer.oid); });
  }
  if (files.empty()) return blobs;
  ASSIGN_OR_RETURN(const std::vector<git::TreeEntry>* const entries, trees_.List(origin.checkout));
  ASSIGN_OR_RETURN(const git::Repository repository, mirrors_.Open(mirror));
  ASSIGN_OR_RETURN(auto config, git::ReadLfsConfig(repository, *entries));
  const std::string& lfs_url =
      config[config.contains("lfs.url") ? "lfs.url" : "remote.origin.lfsurl"];
  const absl::StatusOr<LfsRemote> from = remotes_.LfsRemoteOf(origin.repository, lfs_url);
  RETURN_IF_ERROR(AboutLfsFile(files.front(), from.status()));
  ASSIGN_OR_RETURN(LfsBlobs fetched, FetchLfs(mirror, *from, files));
  blobs.merge(fetched);
  return blobs;
}

// Blobs in `mirror` for at least `files`. The remote is called only for those that it never gave.
absl::StatusOr<LfsBlobs> CheckoutFiles::FetchLfs(const std::string& mirror, const LfsRemote& from,
                                                 const std::vector<git::LfsFile>& files) {
  const LfsStore store = LfsStore::OfRemote(mirrors_, mirror, from.remote, from.endpoint);
  ASSIGN_OR_RETURN(LfsBlobs blobs, store.List());
  const auto is_here = [&blobs](const git::LfsFile& file) {
    return blobs.contains(file.pointer.oid);
  };
  if (absl::c_all_of(files, is_here)) return blobs;
  // The key covers the files that are here too, so that it stays the same as others arrive.
  Sha256 action;
  action.UpdateField(mirror);
  action.UpdateField(from.endpoint);
  for (const auto& [entry, pointer] : files) {
    action.UpdateField(absl::StrCat(pointer.oid, " ", pointer.size, " ", entry.path));
  }
  const auto fetch = [&mirrors = mirrors_, mirror, endpoint = from.endpoint,
                      files](const Mirrors::Remote& remote) -> absl::StatusOr<std::string> {
    RETURN_IF_ERROR(FetchLfsFiles(mirrors, mirror, remote, endpoint, files).status());
    return "";
  };
  RemoteCall call = GitCall(from.remote, "LFS " + action.Finish(), fetch);
  if (!from.endpoint.empty()) call.shown = call.remote = RemoteNameOf(from.endpoint);
  RETURN_IF_ERROR(calls_.Ask(std::move(call)).status());
  ASSIGN_OR_RETURN(blobs, store.List());
  if (absl::c_all_of(files, is_here)) return blobs;
  return absl::InternalError("the Git LFS files that were fetched have gone from the mirror");
}

// Writes `entries` to the mirror as a git tree and returns its id, which is empty if there are no
// entries.
absl::StatusOr<std::string> CheckoutFiles::StoreTree(const std::string& mirror,
                                                     const std::vector<git::TreeEntry>& entries) {
  if (entries.empty()) return "";
  ASSIGN_OR_RETURN(const git::Repository repository, mirrors_.Open(mirror));
  ASSIGN_OR_RETURN(const TempDir scratch, mirrors_.Scratch());
  ASSIGN_OR_RETURN(
      const git::ScratchIndex index,
      git::ScratchIndex::Create(repository.git_dir() / "objects", scratch.path(), entries));
  ASSIGN_OR_RETURN(std::string tree, index.WriteTree());
  RETURN_IF_ERROR(mirrors_.Keep(mirror, {tree}));
  return tree;
}

}  // namespace buildml::server
