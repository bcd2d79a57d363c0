// Times written as cron writes them.

#ifndef COMMON_PIPELINE_CRON_H_
#define COMMON_PIPELINE_CRON_H_

#include <bitset>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace buildml::pipeline {

// Minute, hour, day of the month, month and day of the week, in UTC. Immutable.
class Cron {
 public:
  // A schedule that would never fire, such as "0 0 30 2 *", is an error.
  static absl::StatusOr<Cron> Parse(absl::string_view text);

  // The schedule as written, with one space between fields.
  const std::string& text() const { return text_; }
  // The first time that it fires later than `after`, which must be finite.
  absl::Time Next(absl::Time after) const;

 private:
  using Set = std::bitset<60>;

  Cron() = default;
  bool FiresOn(absl::CivilDay day) const;

  std::string text_;
  Set minutes_;
  Set hours_;
  Set days_;
  Set months_;
  Set weekdays_;  // Bit 0 is Sunday.
  // Whether both fields for the day are restricted, in which case one that matches is enough.
  bool either_day_ = false;
};

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_CRON_H_
