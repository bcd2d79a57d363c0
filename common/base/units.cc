#include "common/base/units.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace buildml {
namespace {

struct Quantity {
  double number = 0;
  std::string unit;
};

// Takes a number and the letters after it off the front of `text`.
std::optional<Quantity> TakeQuantity(absl::string_view& text) {
  const auto take = [&text](auto wanted) {
    text = absl::StripLeadingAsciiWhitespace(text);
    const size_t length = std::find_if_not(text.begin(), text.end(), wanted) - text.begin();
    const absl::string_view taken = text.substr(0, length);
    text.remove_prefix(length);
    return taken;
  };
  Quantity quantity;
  const absl::string_view digits = take([](char c) { return absl::ascii_isdigit(c) || c == '.'; });
  if (!absl::SimpleAtod(digits, &quantity.number)) return std::nullopt;
  quantity.unit = absl::AsciiStrToLower(take([](char c) { return absl::ascii_isalpha(c); }));
  text = absl::StripLeadingAsciiWhitespace(text);
  return quantity;
}

std::optional<double> SizeUnit(absl::string_view unit) {
  if (unit == "b") return 1;
  absl::ConsumeSuffix(&unit, "b");
  absl::ConsumeSuffix(&unit, "i");
  const size_t power = absl::string_view("kmgtp").find(unit);
  if (unit.size() != 1 || power == absl::string_view::npos) return std::nullopt;
  return std::pow(1024.0, static_cast<double>(power + 1));
}

std::optional<absl::Duration> TimeUnit(absl::string_view unit) {
  if (unit == "ms") return absl::Milliseconds(1);
  if (unit.size() > 2) absl::ConsumeSuffix(&unit, "s");
  if (unit == "s" || unit == "sec" || unit == "second") return absl::Seconds(1);
  if (unit == "m" || unit == "min" || unit == "minute") return absl::Minutes(1);
  if (unit == "h" || unit == "hr" || unit == "hour") return absl::Hours(1);
  if (unit == "d" || unit == "day") return absl::Hours(24);
  return std::nullopt;
}

absl::Status NotA(absl::string_view text, absl::string_view expected) {
  return absl::InvalidArgumentError(absl::StrCat("\"", text, "\" is not ", expected));
}

}  // namespace

absl::StatusOr<Bytes> ParseBytes(absl::string_view text) {
  if (text == "0") return Bytes();
  absl::string_view rest = text;
  const std::optional<Quantity> quantity = TakeQuantity(rest);
  const std::optional<double> unit = quantity ? SizeUnit(quantity->unit) : std::nullopt;
  if (!quantity || !unit || !rest.empty()) {
    return NotA(text, "a size; write a number and a unit, such as 512MiB or 64G");
  }
  const double count = quantity->number * *unit;
  if (count > std::pow(2.0, 56)) return NotA(text, "a usable size: it is too large");
  return Bytes(std::llround(count));
}

std::string FormatBytes(Bytes size) {
  constexpr std::array<const char*, 6> kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  auto value = static_cast<double>(size.count());
  size_t unit = 0;
  for (; std::abs(value) >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  const std::string number = absl::StrFormat("%.1f", value);
  return absl::StrCat(absl::StripSuffix(number, ".0"), " ", kUnits[unit]);
}

absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text) {
  if (text == "0") return absl::ZeroDuration();
  absl::Duration total;
  absl::string_view rest = text;
  do {
    const std::optional<Quantity> quantity = TakeQuantity(rest);
    const std::optional<absl::Duration> unit = quantity ? TimeUnit(quantity->unit) : std::nullopt;
    if (!quantity || !unit) {
      return NotA(text, "a duration; write numbers with units, such as 90m or 1h30m");
    }
    total += *unit * quantity->number;
  } while (!rest.empty());
  if (total > absl::Hours(24) * 36500) return NotA(text, "a usable duration: it is too long");
  return total;
}

std::string HumanDuration(absl::Duration duration) {
  duration = std::max(duration, absl::ZeroDuration());
  if (duration < absl::Seconds(1)) return absl::StrCat(absl::ToInt64Milliseconds(duration), "ms");
  const auto pair = [](int64_t small, int64_t per_large, const char* large_unit,
                       const char* small_unit) {
    std::string text = absl::StrCat(small / per_large, large_unit);
    if (small % per_large != 0) absl::StrAppend(&text, small % per_large, small_unit);
    return text;
  };
  const int64_t seconds = absl::ToInt64Seconds(duration);
  if (seconds < 60) return absl::StrCat(seconds, "s");
  if (seconds < 3600) return pair(seconds, 60, "m", "s");
  if (seconds < 86400) return pair(seconds / 60, 60, "h", "m");
  return pair(seconds / 3600, 24, "d", "h");
}

absl::StatusOr<int64_t> ParseMillicpus(absl::string_view text) {
  absl::string_view rest = text;
  const std::optional<Quantity> quantity = TakeQuantity(rest);
  if (!quantity || !quantity->unit.empty() || !rest.empty() || quantity->number < 0.01 ||
      quantity->number > 100000) {
    return NotA(text, "a number of CPUs, such as 16 or 0.5");
  }
  return std::llround(quantity->number * 1000);
}

std::string FormatMillicpus(int64_t millicpus) {
  return absl::StrFormat("%.9g", static_cast<double>(millicpus) / 1000);
}

absl::StatusOr<std::string> ParseArch(absl::string_view text) {
  const std::string arch = absl::AsciiStrToLower(text);
  if (arch == "x86_64" || arch == "x86-64" || arch == "amd64" || arch == "x64") return "x86_64";
  if (arch == "aarch64" || arch == "arm64") return "aarch64";
  return NotA(text, "a known architecture; use x86_64 or aarch64");
}

std::string NativeArch() {
#if defined(__aarch64__)
  return "aarch64";
#elif defined(__x86_64__)
  return "x86_64";
#else
#error "buildml runs on x86_64 and aarch64"
#endif
}

}  // namespace buildml
