#include "launcher/parse/driver_plan.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace buildml::launcher {
namespace {

// Turns each "tmpxft_00003b63_00000000-8_k.ptx" into "k.ptx".
std::string WithoutTempPrefixes(absl::string_view line) {
  constexpr absl::string_view kStart = "tmpxft_";
  constexpr size_t kDash = sizeof "tmpxft_00003b63_00000000" - 1;
  std::string result;
  for (size_t at = line.find(kStart); at != absl::string_view::npos; at = line.find(kStart)) {
    const bool is_temp = at + kDash < line.size() && line[at + kDash] == '-';
    const size_t end = is_temp ? line.find('_', at + kDash) : absl::string_view::npos;
    const size_t kept = end == absl::string_view::npos ? at + kStart.size() : at;
    absl::StrAppend(&result, line.substr(0, kept));
    line.remove_prefix(end == absl::string_view::npos ? kept : end + 1);
  }
  return absl::StrCat(result, line);
}

bool AddCommand(absl::string_view line, DriverPlan& plan) {
  std::optional<Words> words = SplitCommand(line, plan.environment);
  if (!words || words->empty()) return false;
  plan.commands.push_back(*std::move(words));
  return true;
}

}  // namespace

std::optional<DriverPlan> ParseGccPlan(absl::string_view text, Environment environment) {
  DriverPlan plan = {.environment = std::move(environment)};
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    if (line == " (in-process)") continue;
    if (absl::StartsWith(line, " ")) {
      // With -pipe, gcc ends a command with "|".
      if (!AddCommand(absl::StripSuffix(line, " |"), plan)) return std::nullopt;
    } else if (absl::StrContains(line, "error: ")) {
      return std::nullopt;
    } else if (absl::StrContains(line, "warning: ")) {
      absl::StrAppend(&plan.diagnostics, line, "\n");
    } else {
      plan.remarks.emplace_back(line);
    }
  }
  if (plan.commands.empty()) return std::nullopt;
  return plan;
}

std::optional<DriverPlan> ParseNvccPlan(absl::string_view text, Environment environment) {
  DriverPlan plan = {.environment = std::move(environment)};
  for (absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    if (!absl::ConsumePrefix(&line, "#$ ")) {
      absl::StrAppend(&plan.diagnostics, line, "\n");
      continue;
    }
    const size_t name_end = line.find_first_of("= \"/");
    if (name_end != absl::string_view::npos && name_end > 0 && line[name_end] == '=') {
      plan.environment[std::string(line.substr(0, name_end))] =
          std::string(line.substr(name_end + 1));
      continue;
    }
    if (absl::StartsWith(line, "rm ")) continue;
    // With --threads, nvcc sends each command's output to files.
    if (absl::EndsWith(line, "_stderr")) line = line.substr(0, line.rfind(" > "));
    if (!AddCommand(WithoutTempPrefixes(line), plan)) return std::nullopt;
  }
  if (plan.commands.empty()) return std::nullopt;
  return plan;
}

}  // namespace buildml::launcher
