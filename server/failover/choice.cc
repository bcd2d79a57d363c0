#include "server/failover/choice.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "server/maintenance/bucket_ownership.h"

namespace buildml::server::failover {
namespace {

// Refuses a database that no lease has named, which may be another server's or a restored one.
absl::Status CheckIsNoStranger(const Candidate& self) {
  if (!self.has_database || self.state.term > 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the bucket belongs to another server, and this data folder has a database that never held "
      "its lease. For a standby, start with a folder that has only secrets.key. If this database "
      "is to replace that server's, run buildd-ml once with --take-over");
}

absl::Duration PatienceFor(const LeaseRecord& lease, const Candidate& self) {
  if (lease.is_released) return absl::ZeroDuration();
  if (lease.place != self.place) return lease.duration;
  const bool gives_way = lease.short_terms >= kMostShortTerms && !lease.copy.empty();
  return gives_way ? 2 * lease.duration : absl::ZeroDuration();
}

absl::StatusOr<Choice> ChooseUnderLease(const LeaseRecord& lease, const Candidate& self) {
  const std::string holder = absl::StrCat(lease.holder, " holds term ", lease.term);
  Choice choice = {.patience = PatienceFor(lease, self), .reason = holder, .lease = lease};
  if (lease.place == self.place && choice.patience > absl::ZeroDuration()) {
    choice.reason = "this server keeps failing as the holder, so the others may go first";
  }
  if (self.state.id == lease.folder && self.state.mark >= lease.mark &&
      (self.has_database || lease.copy.empty())) {
    choice.data = Choice::Data::kOwnFolder;
    return choice;
  }
  RETURN_IF_ERROR(CheckIsNoStranger(self));
  if (self.has_database && self.state.term > lease.term) {
    return absl::FailedPreconditionError(absl::StrCat(
        holder, ", but this data folder has served the later term ", self.state.term,
        ", so the bucket has lost data. To go on from this folder's database, run buildd-ml once "
        "with --take-over. To give that up and be a standby, leave only secrets.key here"));
  }
  if (lease.key != self.key) {
    return absl::FailedPreconditionError(absl::StrCat(
        holder, ", and this data folder lacks its secrets.key; copy that file from there"));
  }
  if (lease.copy.empty()) {
    choice.reason += ", and has yet to make the first copy that a standby could take over from";
  } else if (lease.format > self.format) {
    absl::StrAppend(&choice.reason, ", and its database has format ", lease.format,
                    "; this server reads up to ", self.format,
                    " and cannot take over until it is upgraded");
  } else {
    choice.data = Choice::Data::kCopy;
  }
  return choice;
}

}  // namespace

absl::StatusOr<Choice> Choose(const std::optional<std::string>& owner, bool has_terms,
                              const Candidate& self) {
  if (owner && !owner->empty() && *owner == self.folder_id) {
    return Choice{.data = Choice::Data::kOwnFolder};
  }
  if (!owner && !has_terms && !self.has_database && !self.state.bucket.empty()) {
    return Choice{.reason =
                      "the bucket has been emptied, and this folder has no database. Start the "
                      "server that has it or, to begin with no data, leave only secrets.key here"};
  }
  if (!owner && !has_terms) {
    return Choice{.data = Choice::Data::kOwnFolder,
                  .patience = self.has_database ? absl::ZeroDuration() : self.lease / 3,
                  .reason = "the bucket has no owner; a server that has a database may go first"};
  }
  if (!owner) {
    return Choice{.reason =
                      "the bucket's object `owner` has been deleted. If no holder writes it again, "
                      "run buildd-ml once with --take-over in the folder with the latest data"};
  }
  if (!IsLease(*owner)) {
    RETURN_IF_ERROR(CheckIsNoStranger(self));
    return Choice{.reason = "the bucket's owner has yet to start with the `failover` setting"};
  }
  const absl::StatusOr<LeaseRecord> lease = ParseLease(*owner);
  if (!lease.ok()) return Choice{.reason = std::string(lease.status().message())};
  return ChooseUnderLease(*lease, self);
}

absl::Duration Stillness::Note(const std::string& etag, absl::Time asked, absl::Time answered,
                               absl::Duration longest_gap) {
  if (etag != etag_ || answered - last_answer_ > longest_gap) first_answer_ = answered;
  etag_ = etag;
  last_answer_ = answered;
  return std::max(asked - first_answer_, absl::ZeroDuration());
}

}  // namespace buildml::server::failover
