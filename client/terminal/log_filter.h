// Making a job's log safe to show on a terminal.

#ifndef CLIENT_TERMINAL_LOG_FILTER_H_
#define CLIENT_TERMINAL_LOG_FILTER_H_

#include <string>

#include "absl/strings/string_view.h"

namespace buildml::client {

// Passes text, tabs, line feeds, carriage returns and, if asked, colours. Every other control
// character or sequence is dropped, and bytes that are not UTF-8 become "\xNN". The result does not
// depend on where the stream is cut into pieces. Not thread-safe.
class LogFilter {
 public:
  explicit LogFilter(bool keep_colors) : keep_colors_(keep_colors) {}

  std::string Feed(absl::string_view bytes);
  // Ends the stream: returns any buffered part of a character, and a reset if a colour was passed.
  std::string Finish();

 private:
  enum class State { kText, kEscape, kControlSequence, kControlString };

  void TakeText(char byte, std::string& out);
  void TakeEscape(char byte);
  void TakeControlSequence(char byte, std::string& out);
  void FlushCharacter(std::string& out);

  const bool keep_colors_;
  State state_ = State::kText;
  std::string character_;   // The start of a UTF-8 character.
  std::string parameters_;  // The parameters of the control sequence being read.
  bool colored_ = false;
};

}  // namespace buildml::client

#endif  // CLIENT_TERMINAL_LOG_FILTER_H_
