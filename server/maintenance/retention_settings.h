// The server's `retention` settings.

#ifndef SERVER_MAINTENANCE_RETENTION_SETTINGS_H_
#define SERVER_MAINTENANCE_RETENTION_SETTINGS_H_

#include <optional>

#include "absl/time/time.h"
#include "common/base/units.h"

namespace buildml::server {

inline constexpr absl::Duration kDefaultHistory = absl::Hours(24 * 90);
inline constexpr absl::Duration kDefaultAudit = absl::Hours(24 * 365);

struct RetentionSettings {
  // How long an execution's files are kept after it was made or last taken from the cache. Zero: no
  // limit.
  absl::Duration max_age = absl::Hours(24 * 30);
  // The most that all artifacts and logs may take. Zero: no limit.
  Bytes max_size;
  // The free space that pruning tries to leave on the data folder's disk. Zero: no minimum.
  Bytes min_free;
  // The ages of HistoryAges. One that is not set has its default, unless the database
  // KeepsByDefault.
  std::optional<absl::Duration> history;
  std::optional<absl::Duration> audit;
  absl::Duration interval = absl::Minutes(10);
};

// How long records are kept. Zero: no limit.
struct HistoryAges {
  // Runs after their end, and all that goes with them.
  absl::Duration history;
  absl::Duration audit;
};

// The time before which what is kept for `age` is too old.
inline absl::Time LimitOf(absl::Duration age, absl::Time now) {
  return age == absl::ZeroDuration() ? absl::InfinitePast() : now - age;
}

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_RETENTION_SETTINGS_H_
