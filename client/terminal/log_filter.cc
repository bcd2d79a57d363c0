#include "client/terminal/log_filter.h"

#include <bit>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

constexpr char kEscape = '\x1b';
constexpr size_t kMaxParameters = 64;

// 0 for ASCII, 1 for a byte inside a UTF-8 character, else the length of the character it starts.
size_t LeadingOnes(char byte) { return std::countl_one(static_cast<unsigned char>(byte)); }

}  // namespace

std::string LogFilter::Feed(absl::string_view bytes) {
  std::string out;
  for (const char byte : bytes) {
    // A line feed or a new escape ends any sequence, so a broken one cannot swallow the rest of the
    // log.
    if (byte == '\n' || byte == kEscape) state_ = State::kText;
    switch (state_) {
      case State::kText:
        TakeText(byte, out);
        break;
      case State::kEscape:
        TakeEscape(byte);
        break;
      case State::kControlSequence:
        TakeControlSequence(byte, out);
        break;
      case State::kControlString:
        if (byte == '\a') state_ = State::kText;
        break;
    }
  }
  return out;
}

std::string LogFilter::Finish() {
  std::string out;
  FlushCharacter(out);
  if (std::exchange(colored_, false)) out += "\x1b[0m";
  state_ = State::kText;
  return out;
}

void LogFilter::TakeText(char byte, std::string& out) {
  if (LeadingOnes(byte) != 1) FlushCharacter(out);
  if (LeadingOnes(byte) != 0) {
    character_ += byte;
    if (character_.size() >= LeadingOnes(character_[0])) FlushCharacter(out);
  } else if (byte == kEscape) {
    state_ = State::kEscape;
  } else if (!absl::ascii_iscntrl(byte) || byte == '\n' || byte == '\r' || byte == '\t') {
    out += byte;
  }
}

void LogFilter::TakeEscape(char byte) {
  if (byte == '[') {
    state_ = State::kControlSequence;
    parameters_.clear();
  } else if (absl::string_view("]PX^_").find(byte) != absl::string_view::npos) {
    state_ = State::kControlString;
  } else if (byte < ' ' || byte > '/') {
    // Bytes from ' ' to '/' continue a sequence; any other ends it.
    state_ = State::kText;
  }
}

void LogFilter::TakeControlSequence(char byte, std::string& out) {
  if (byte >= ' ' && byte <= '?') {
    if (parameters_.size() < kMaxParameters) parameters_ += byte;
    return;
  }
  state_ = State::kText;
  const bool is_color = byte == 'm' && parameters_.size() < kMaxParameters &&
                        parameters_.find_first_not_of("0123456789;:") == std::string::npos;
  if (is_color && keep_colors_) {
    absl::StrAppend(&out, "\x1b[", parameters_, "m");
    colored_ = true;
  }
}

void LogFilter::FlushCharacter(std::string& out) {
  if (!character_.empty()) out += Printable(std::exchange(character_, {}));
}

}  // namespace buildml::client
