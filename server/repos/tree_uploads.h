// RepoService's calls through which a working tree reaches the server's mirror.

#ifndef SERVER_REPOS_TREE_UPLOADS_H_
#define SERVER_REPOS_TREE_UPLOADS_H_

#include <functional>
#include <string>

#include "buildml/v1/repos.pb.h"
#include "server/storage/db/readers.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// Thread-safe. Each call blocks, and has the errors of its RPC.
class TreeUploads {
 public:
  TreeUploads(Readers& readers, Mirrors& mirrors, Path data_dir, Bytes size_limit)
      : readers_(readers),
        mirrors_(mirrors),
        data_dir_(std::move(data_dir)),
        size_limit_(size_limit) {}

  absl::StatusOr<v1::IdentifyTreeResponse> Describe(const v1::IdentifyTreeRequest& request);
  // Imports an uploaded git pack into the mirror. `next` reads the stream's next message, and is
  // false at its end. `permit` may refuse the repository that the first message names.
  absl::Status Receive(const std::function<bool(v1::UploadTreeRequest&)>& next,
                       const std::function<absl::Status(const std::string&)>& permit);

 private:
  Readers& readers_;
  Mirrors& mirrors_;
  const Path data_dir_;
  const Bytes size_limit_;
};

}  // namespace buildml::server

#endif  // SERVER_REPOS_TREE_UPLOADS_H_
