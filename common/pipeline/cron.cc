#include "common/pipeline/cron.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/civil_time.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/pipeline/diagnostics.h"

namespace buildml::pipeline {
namespace {

struct CronField {
  absl::string_view name;
  int least;
  int most;
  absl::string_view words;  // Names for the values from `least` on, separated by spaces.
};

constexpr std::array<CronField, 5> kCronFields = {{
    {"minute", 0, 59, ""},
    {"hour", 0, 23, ""},
    {"day of the month", 1, 31, ""},
    {"month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"},
    {"day of the week", 0, 7, "sun mon tue wed thu fri sat"},
}};

std::optional<int> CronNumber(absl::string_view text, int least, int most) {
  int number = 0;
  if (!std::ranges::all_of(text, absl::ascii_isdigit) || !absl::SimpleAtoi(text, &number) ||
      number < least || number > most) {
    return std::nullopt;
  }
  return number;
}

std::optional<int> CronValue(absl::string_view text, const CronField& field) {
  int value = field.least;
  for (const absl::string_view word : absl::StrSplit(field.words, ' ', absl::SkipEmpty())) {
    if (absl::EqualsIgnoreCase(word, text)) return value;
    ++value;
  }
  return CronNumber(text, field.least, field.most);
}

// Adds to `set` the values of one item: "*", "A" or "A-B", with an optional "/STEP". False if the
// item is invalid.
bool AddCronItem(absl::string_view item, const CronField& field, std::bitset<60>& set) {
  const std::vector<absl::string_view> parts = absl::StrSplit(item, absl::MaxSplits('/', 1));
  const std::vector<absl::string_view> ends = absl::StrSplit(parts[0], absl::MaxSplits('-', 1));
  const std::optional<int> step = parts.size() == 1 ? 1 : CronNumber(parts[1], 1, field.most + 1);
  const bool is_star = parts[0] == "*";
  const std::optional<int> first = is_star ? field.least : CronValue(ends[0], field);
  const bool is_open = is_star || (parts.size() == 2 && ends.size() == 1);
  std::optional<int> last = is_open ? field.most : CronValue(ends.back(), field);
  // Sunday is both 0 and 7, as in "fri-sun".
  if (first > 0 && ends.size() == 2 && last && absl::EqualsIgnoreCase(ends[1], "sun")) last = 7;
  if (!step || !first || !last || *first > *last) return false;
  for (int value = *first; value <= *last; value += *step) set.set(value);
  return true;
}

absl::StatusOr<std::bitset<60>> ParseCronField(absl::string_view text, const CronField& field) {
  std::bitset<60> set;
  for (const absl::string_view item : absl::StrSplit(text, ',')) {
    if (AddCronItem(item, field, set)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(item), " does not fit the ", field.name, "; write *, a number from ",
                     field.least, " to ", field.most, ", a rising range A-B, or a step as in */2"));
  }
  return set;
}

}  // namespace

absl::StatusOr<Cron> Cron::Parse(absl::string_view text) {
  const std::vector<absl::string_view> fields =
      absl::StrSplit(text, absl::ByAnyChar(" \t\n"), absl::SkipEmpty());
  if (fields.size() != kCronFields.size()) {
    return Refuse(text,
                  "does not have five fields: minute, hour, day of the month, month and day "
                  "of the week, as in \"0 8 * * *\"");
  }
  Cron cron;
  cron.text_ = absl::StrJoin(fields, " ");
  const std::array sets = {&cron.minutes_, &cron.hours_, &cron.days_, &cron.months_,
                           &cron.weekdays_};
  for (size_t i = 0; i < sets.size(); ++i) {
    ASSIGN_OR_RETURN(*sets[i], ParseCronField(fields[i], kCronFields[i]));
  }
  if (cron.weekdays_[7]) cron.weekdays_.set(0);
  cron.either_day_ = fields[2][0] != '*' && fields[4][0] != '*';
  // Checks that the schedule ever fires. In these 28 years every date, the leap day too, falls on
  // every day of the week.
  for (absl::CivilDay day(2000, 1, 1); day.year() < 2028; ++day) {
    if (cron.FiresOn(day)) return cron;
  }
  return Refuse(text, "names a day that never comes");
}

bool Cron::FiresOn(absl::CivilDay day) const {
  if (!months_[day.month()]) return false;
  const bool date = days_[day.day()];
  // Abseil's week starts on Monday.
  const bool weekday = weekdays_[(static_cast<int>(absl::GetWeekday(day)) + 1) % 7];
  return either_day_ ? date || weekday : date && weekday;
}

absl::Time Cron::Next(absl::Time after) const {
  absl::CivilMinute at = absl::ToCivilMinute(after, absl::UTCTimeZone()) + 1;
  while (true) {
    if (!FiresOn(absl::CivilDay(at))) {
      at = absl::CivilDay(at) + 1;
    } else if (!hours_[at.hour()]) {
      at = absl::CivilHour(at) + 1;
    } else if (!minutes_[at.minute()]) {
      ++at;
    } else {
      return absl::FromCivil(at, absl::UTCTimeZone());
    }
  }
}

}  // namespace buildml::pipeline
