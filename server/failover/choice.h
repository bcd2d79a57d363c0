// Whether a server may take the lease, when, and with which data. No I/O and no clock.

#ifndef SERVER_FAILOVER_CHOICE_H_
#define SERVER_FAILOVER_CHOICE_H_

#include <optional>
#include <string>

#include "server/failover/folder.h"
#include "server/failover/lease_record.h"

namespace buildml::server::failover {

// After this many short terms in one place, its server lets the standbys go first.
inline constexpr int64_t kMostShortTerms = 3;

// A server that does not hold the lease.
struct Candidate {
  FolderState state;
  std::string place;
  bool has_database = false;
  // The content of the folder's folder-id, which a server without failover owns a bucket by.
  std::string folder_id;
  // As in LeaseRecord.
  std::string key;
  // The latest format of database that this program reads.
  int64_t format = 0;
  // The duration of its own leases.
  absl::Duration lease;
};

struct Choice {
  enum class Data { kNone, kOwnFolder, kCopy };

  // What the server would serve. With kNone it may not take the lease.
  Data data = Data::kNone;
  // How long the bucket's `owner` must have stayed unchanged first.
  absl::Duration patience;
  // Why the server waits, for people.
  std::string reason;
  // The lease that was found. Its term is zero if there is none.
  LeaseRecord lease;
};

// `owner` is the content of that object, if it exists. `has_terms` matters only if it does not, and
// says whether the bucket has objects of a term. kFailedPrecondition: the server must not go on.
absl::StatusOr<Choice> Choose(const std::optional<std::string>& owner, bool has_terms,
                              const Candidate& self);

// Measures for how long an object has been seen not to change. Times are on one steady clock.
class Stillness {
 public:
  // Notes a read that was sent at `asked` and gave `etag` at `answered`, and returns the time. It
  // starts again after a gap of `longest_gap` between answers: the bucket may have been down, and
  // then the holder, whose folder has the latest data, should get the first chance.
  absl::Duration Note(const std::string& etag, absl::Time asked, absl::Time answered,
                      absl::Duration longest_gap);

 private:
  std::string etag_;
  absl::Time first_answer_;
  absl::Time last_answer_ = absl::InfinitePast();
};

}  // namespace buildml::server::failover

#endif  // SERVER_FAILOVER_CHOICE_H_
