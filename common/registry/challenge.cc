#include "common/registry/challenge.h"

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

namespace buildml::registry {
namespace {

absl::string_view TakeUntil(absl::string_view& text, absl::string_view stops) {
  const absl::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

std::string TakeValue(absl::string_view& text) {
  if (!absl::ConsumePrefix(&text, "\"")) return std::string(TakeUntil(text, ", "));
  std::string value;
  while (!text.empty() && !absl::ConsumePrefix(&text, "\"")) {
    if (text.size() > 1) absl::ConsumePrefix(&text, "\\");
    value += text.front();
    text.remove_prefix(1);
  }
  return value;
}

}  // namespace

Challenge Challenge::Parse(absl::string_view header) {
  Challenge challenge;
  bool bearer = false;
  while (!header.empty()) {
    if (absl::ConsumePrefix(&header, ",") || absl::ConsumePrefix(&header, " ")) continue;
    const std::string word = absl::AsciiStrToLower(TakeUntil(header, "=, "));
    if (!absl::ConsumePrefix(&header, "=")) {
      bearer = word == "bearer";
      challenge.basic |= word == "basic";
    } else if (std::string value = TakeValue(header); bearer) {
      challenge.bearer[word] = std::move(value);
    }
  }
  return challenge;
}

}  // namespace buildml::registry
