#include "agent/cluster/manifest/amounts.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "absl/numeric/int128.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace buildml::agent {
namespace {

// A quantity's suffix multiplies it by 2^twos and 10^tens.
struct QuantitySuffix {
  absl::string_view text;
  int twos = 0;
  int tens = 0;
};

constexpr auto kQuantitySuffixes = std::to_array<QuantitySuffix>({{"Ei", 60, 0},
                                                                  {"Pi", 50, 0},
                                                                  {"Ti", 40, 0},
                                                                  {"Gi", 30, 0},
                                                                  {"Mi", 20, 0},
                                                                  {"Ki", 10, 0},
                                                                  {"", 0, 0},
                                                                  {"n", 0, -9},
                                                                  {"u", 0, -6},
                                                                  {"m", 0, -3},
                                                                  {"k", 0, 3},
                                                                  {"M", 0, 6},
                                                                  {"G", 0, 9},
                                                                  {"T", 0, 12},
                                                                  {"P", 0, 15},
                                                                  {"E", 0, 18}});

std::optional<QuantitySuffix> ParseQuantitySuffix(absl::string_view text) {
  const auto* const known = std::ranges::find(kQuantitySuffixes, text, &QuantitySuffix::text);
  if (known != kQuantitySuffixes.end()) return *known;
  constexpr int kLargestExponent = 100;
  int tens = 0;
  if (absl::ascii_tolower(text.front()) != 'e' || !absl::SimpleAtoi(text.substr(1), &tens) ||
      tens < -kLargestExponent || tens > kLargestExponent) {
    return std::nullopt;
  }
  return QuantitySuffix{.tens = tens};
}

bool CountsCpus(const std::string& key) {
  return key == kCpuResource || key == "requests.cpu" || key == "limits.cpu";
}

std::string WriteQuantity(const std::string& resource, int64_t amount) {
  if (CountsCpus(resource)) return absl::StrCat(amount, "m");
  if (amount == 0 || (resource != kMemoryResource && resource != kDiskResource)) {
    return absl::StrCat(amount);
  }
  const auto divides = [amount](const QuantitySuffix& suffix) {
    return amount % (int64_t{1} << suffix.twos) == 0;
  };
  const QuantitySuffix& suffix = *std::ranges::find_if(kQuantitySuffixes, divides);
  return absl::StrCat(amount >> suffix.twos, suffix.text);
}

}  // namespace

std::optional<int64_t> ParseQuantity(absl::string_view text, int64_t scale) {
  absl::ConsumePrefix(&text, "+");
  const absl::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  const std::optional<QuantitySuffix> suffix = ParseQuantitySuffix(text.substr(number.size()));
  const auto points = std::ranges::count(number, '.');
  if (!suffix || points > 1 || std::ssize(number) == points) return std::nullopt;

  // Digits past the sixteenth only round up, which keeps every product within 128 bits.
  constexpr int64_t kMostExact = 1'000'000'000'000'000;
  absl::uint128 value = 0;
  int64_t tens = suffix->tens;
  bool is_fraction = false;
  bool has_more = false;
  for (const char digit : number) {
    if (digit == '.') {
      is_fraction = true;
    } else if (value < kMostExact) {
      value = value * 10 + (digit - '0');
      if (is_fraction) --tens;
    } else {
      has_more |= digit != '0';
      if (!is_fraction) ++tens;
    }
  }
  value = ((value + (has_more ? 1 : 0)) << suffix->twos) * scale;
  for (; tens < 0; ++tens) value = (value + 9) / 10;
  for (; tens > 0 && value < kLargestAmount; --tens) value *= 10;
  return static_cast<int64_t>(std::min<absl::uint128>(value, kLargestAmount));
}

Amounts ReadAmounts(const nlohmann::json& list) {
  Amounts amounts;
  if (!list.is_object()) return amounts;
  for (const auto& [key, value] : list.items()) {
    if (!value.is_string() && !value.is_number()) continue;
    const std::optional<int64_t> amount = ParseQuantity(
        value.is_string() ? value.get<std::string>() : value.dump(), CountsCpus(key) ? 1000 : 1);
    if (amount) amounts[key] = *amount;
  }
  return amounts;
}

nlohmann::json WriteAmounts(const Amounts& amounts) {
  nlohmann::json list = nlohmann::json::object();
  for (const auto& [resource, amount] : amounts) list[resource] = WriteQuantity(resource, amount);
  return list;
}

int64_t AmountOf(const Amounts& amounts, const std::string& resource) {
  const auto found = amounts.find(resource);
  return found == amounts.end() ? 0 : found->second;
}

void AddAmounts(const Amounts& more, Amounts& sum) {
  for (const auto& [resource, amount] : more) {
    int64_t& total = sum[resource];
    total = std::min(total + amount, kLargestAmount);
  }
}

void RaiseAmounts(const Amounts& other, Amounts& most) {
  for (const auto& [resource, amount] : other) most[resource] = std::max(most[resource], amount);
}

void LowerAmounts(const Amounts& other, Amounts& least) {
  for (const auto& [resource, amount] : other) {
    int64_t& kept = least.try_emplace(resource, amount).first->second;
    kept = std::min(kept, amount);
  }
}

}  // namespace buildml::agent
