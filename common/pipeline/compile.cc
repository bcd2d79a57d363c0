#include "common/pipeline/compile.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"

namespace buildml::pipeline {
namespace {

constexpr int kMostCompileHosts = 64;

// Parses a percentage or a boolean into a share from 0 to 1.
absl::StatusOr<double> ParseVerifyShare(absl::string_view text) {
  if (const absl::StatusOr<bool> all = ParseBool(text); all.ok()) return *all ? 1.0 : 0.0;
  absl::string_view digits = absl::StripAsciiWhitespace(text);
  const bool has_percent_sign = absl::ConsumeSuffix(&digits, "%");
  digits = absl::StripTrailingAsciiWhitespace(digits);
  double percent = 0;
  if (digits.find_first_not_of("0123456789.") != absl::string_view::npos ||
      !absl::SimpleAtod(digits, &percent) || percent > 100) {
    return Refuse(text, "is not true, false or a percentage from 0% to 100%, such as 5%");
  }
  if (!has_percent_sign && percent != 0) {
    return Refuse(text, "needs a percent sign: write 5% for one hit in 20, or true for every hit");
  }
  return percent / 100;
}

}  // namespace

std::optional<Compile> ReadCompile(const Field& field) {
  if (!field.present()) return std::nullopt;
  if (!field.value().is_map()) {
    const absl::StatusOr<bool> on = ParseBool(field.value().text());
    if (!on.ok()) field.Expected("true, false or a map such as {verify: 5%, hosts: 4}");
    return on.value_or(false) ? std::optional(Compile()) : std::nullopt;
  }
  const Record record = field.As(kCompileKeys);
  return Compile{.verify_share = record["verify"].Parse(ParseVerifyShare).value_or(0),
                 .hosts = record["hosts"].Int(1, kMostCompileHosts).value_or(1)};
}

}  // namespace buildml::pipeline
