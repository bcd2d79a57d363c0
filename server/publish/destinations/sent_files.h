// The server's record of the files that it has sent to one outside destination. It keeps a name
// bound to its bytes even after the file is deleted there, and tells the files of a completed
// publish from those of one that broke off.

#ifndef SERVER_PUBLISH_DESTINATIONS_SENT_FILES_H_
#define SERVER_PUBLISH_DESTINATIONS_SENT_FILES_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/loop/loop.h"
#include "server/publish/destinations/publish_files.h"
#include "server/storage/db/sent_files.h"

namespace buildml::server::publish {

// The calls block, and each Mark lasts through a takeover once it has returned. Only the holder of
// the destination's lock may write.
class SentFiles {
 public:
  SentFiles(Readers& readers, Loop& loop, std::string destination, std::function<bool()> stopped)
      : readers_(readers),
        loop_(loop),
        destination_(std::move(destination)),
        stopped_(std::move(stopped)) {}

  absl::StatusOr<std::optional<SentFile>> Find(const std::string& file_name) const;
  // kAlreadyExists: one of the names, not a bundle's, was sent before with other bytes.
  absl::Status Check(const PublishFiles& files) const;
  // Notes that the file is being sent, which does not yet bind its name.
  absl::Status MarkSending(const v1::IndexFile& file);
  // Notes that the file is being sent, calls `send`, and notes that it has been.
  absl::Status Send(const v1::IndexFile& file, const std::function<absl::Status()>& send);
  absl::Status MarkWhole(const PublishFiles& files);

 private:
  absl::Status Write(Database& database, const v1::IndexFile& file, SentState state) const;

  Readers& readers_;
  Loop& loop_;
  const std::string destination_;
  const std::function<bool()> stopped_;
};

}  // namespace buildml::server::publish

#endif  // SERVER_PUBLISH_DESTINATIONS_SENT_FILES_H_
