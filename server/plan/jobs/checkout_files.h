// The content of a checkout's files where it differs from their git blobs, as with Git LFS.

#ifndef SERVER_PLAN_JOBS_CHECKOUT_FILES_H_
#define SERVER_PLAN_JOBS_CHECKOUT_FILES_H_

#include <string>
#include <vector>

#include "common/git/conversions.h"
#include "server/plan/jobs/planning_calls.h"
#include "server/plan/jobs/source_remotes.h"
#include "server/storage/git/lfs_store.h"
#include "server/storage/git/trees.h"

namespace buildml::server {

// A checkout as its repository or a working tree gives it, before any LFS file is fetched.
struct CheckoutOrigin {
  v1::Checkout checkout;
  NamedRepository repository;
  // The checkout came with a working tree, and so may have the LFS content that was sent.
  bool was_sent = false;
};

// CheckoutFiles borrows its constructor's arguments.
class CheckoutFiles {
 public:
  CheckoutFiles(Mirrors& mirrors, PlanningCalls& calls, const SourceRemotes& remotes, Trees& trees)
      : mirrors_(mirrors), calls_(calls), remotes_(remotes), trees_(trees) {}

  // A Checkout with only `verbatim_tree` and `attributes_digest`, for the files that `filter`
  // selects or, if it is null, for all. It fetches the LFS files among them.
  absl::StatusOr<v1::Checkout> Describe(const CheckoutOrigin& origin, const PathFilter* filter);
  // `path` is within the checkout. kNotFound if it has no such file.
  absl::StatusOr<std::string> Read(const CheckoutOrigin& origin, const std::string& path,
                                   Bytes limit);

 private:
  absl::StatusOr<bool> HasLfsFiles(const v1::Checkout& checkout);
  absl::StatusOr<LfsBlobs> ObtainLfs(const CheckoutOrigin& origin, std::vector<git::LfsFile> files);
  absl::StatusOr<LfsBlobs> FetchLfs(const std::string& mirror, const LfsRemote& from,
                                    const std::vector<git::LfsFile>& files);
  absl::StatusOr<std::string> StoreTree(const std::string& mirror,
                                        const std::vector<git::TreeEntry>& entries);

  Mirrors& mirrors_;
  PlanningCalls& calls_;
  const SourceRemotes& remotes_;
  Trees& trees_;
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_CHECKOUT_FILES_H_
