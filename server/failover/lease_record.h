// The lease as it is stored in the bucket, and the keys of what each term stores there.

#ifndef SERVER_FAILOVER_LEASE_RECORD_H_
#define SERVER_FAILOVER_LEASE_RECORD_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace buildml::server::failover {

// A lease has no date in it, so no server compares its clock with another's.
struct LeaseRecord {
  bool operator==(const LeaseRecord&) const = default;

  // Rises each time the lease is taken.
  int64_t term = 0;
  // The holder's name, for people.
  std::string holder;
  // A random id of the holder's process.
  std::string process;
  // As Folder::place, for the holder's.
  std::string place;
  // How long this record must stay unchanged before another server may replace it.
  absl::Duration duration;
  // Rises with each write, so that no two have one ETag.
  int64_t renewal = 0;
  // Whether the holder has stopped, and the lease is free.
  bool is_released = false;
  // The number of terms in a row, this one included, that began in `place` and have not lasted.
  int64_t short_terms = 0;

  // The id and the mark, as in FolderState, of the folder with the latest data.
  std::string folder;
  int64_t mark = 0;
  // The key under which the latest whole copy of the database lies. Empty if there has been none.
  std::string copy;
  // That copy's format.
  int64_t format = 0;
  // As Folder::KeyFingerprint, for the holder's.
  std::string key;
};

// JSON. The record's strings must need no escapes.
std::string FormatLease(const LeaseRecord& record);
absl::StatusOr<LeaseRecord> ParseLease(absl::string_view json);

inline constexpr char kTermsPrefix[] = "terms/";
// The start of the keys of a term's objects, with its last slash.
std::string TermPrefix(int64_t term);
// An object that the term's holder writes first, so that the term is known without the lease.
inline std::string TermMarker(int64_t term) { return TermPrefix(term) + "holder"; }
// Zero if `key` is no term's.
int64_t TermOfKey(absl::string_view key);

}  // namespace buildml::server::failover

#endif  // SERVER_FAILOVER_LEASE_RECORD_H_
